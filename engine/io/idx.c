// IDX, the format of MNIST: two zero bytes, a type code, the number of dimensions, a 32-bit size for each, and then
// the values in row-major order. Sizes and values are big-endian.
#include <endian.h>

#include "io/contents.h"
#include "io/elements.h"

Tensor *read_idx(Input *input) {
  uint8_t magic[4];
  input_read(input, magic, sizeof magic, "header");
  Stored stored = {encoding_find(FORMAT_IDX, (char[]){(char)magic[2], 0}), .is_big_endian = true, .ndim = magic[3]};
  REQUIRE(stored.encoding, "%s starts as an IDX file, but its type code 0x%02X is unknown", input_name(input),
          magic[2]);
  stored_require_ndim(stored.ndim, input_name(input));
  for (int dim = 0; dim < stored.ndim; dim++) {
    uint32_t size = 0;
    input_read(input, &size, sizeof size, "header");
    stored.shape[dim] = be32toh(size);
  }
  return stored_read_rest(&stored, input);
}
