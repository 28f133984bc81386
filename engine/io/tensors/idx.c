#include "io/tensors/idx.h"

#include <endian.h>

#include "io/tensors/stored_array.h"

Tensor *read_idx(Input *input) {
  uint8_t magic[4];
  input_read(input, magic, sizeof magic, "header");
  StoredArray stored = {element_type_find(FORMAT_IDX, (char[]){(char)magic[2], 0}), .is_big_endian = true,
                        .ndim = magic[3]};
  REQUIRE(stored.type, "%s starts as an IDX file, but its type code 0x%02X is unknown", input_name(input), magic[2]);
  stored_require_ndim(stored.ndim, input_name(input));
  for (int dim = 0; dim < stored.ndim; dim++) {
    uint32_t size = 0;
    input_read(input, &size, sizeof size, "header");
    stored.shape[dim] = be32toh(size);
  }
  return stored_read_rest(&stored, input);
}
