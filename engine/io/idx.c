// IDX, the format of MNIST: two zero bytes, a type code, the number of dimensions, a 32-bit size for each, and then
// the values in row-major order. Sizes and values are big-endian.
#include <string.h>

#include "io/input.h"
#include "ops/operator.h"

enum { SIZE_BYTES = 4, CHUNK_VALUES = 1 << 13 };

typedef struct Encoding {
  const char *name;
  int code;
  int width;
  DType dtype; // The narrow signed integers are widened.
} Encoding;

static const Encoding ENCODINGS[] = {
    {"uint8", 0x08, 1, DTYPE_UINT8}, {"int8", 0x09, 1, DTYPE_INT32},      {"int16", 0x0B, 2, DTYPE_INT32},
    {"int32", 0x0C, 4, DTYPE_INT32}, {"float32", 0x0D, 4, DTYPE_FLOAT32}, {"float64", 0x0E, 8, DTYPE_FLOAT64},
};

static const Encoding *find_encoding(const uint8_t *magic, const char *path) {
  for (size_t i = 0; i < sizeof ENCODINGS / sizeof *ENCODINGS; i++) {
    if (magic[0] == 0 && magic[1] == 0 && magic[2] == ENCODINGS[i].code) {
      return &ENCODINGS[i];
    }
  }
  fail("%s is not an IDX file: it starts with the bytes %02x %02x %02x, not with 00 00 and a type code", path, magic[0],
       magic[1], magic[2]);
}

// The bits above the value's repeat its highest one if it is signed.
static uint64_t big_endian(const uint8_t *bytes, int width, bool is_signed) {
  uint64_t bits = is_signed && bytes[0] >= 0x80 ? UINT64_MAX : 0;
  for (int i = 0; i < width; i++) {
    bits = bits << 8 | bytes[i];
  }
  return bits;
}

static void read_wide_values(Input *input, const Encoding *encoding, Tensor *tensor) {
  uint8_t *chunk = pool_allocate(CHUNK_VALUES, encoding->width);
  for (int64_t start = 0; start < tensor->numel; start += CHUNK_VALUES) {
    int64_t count = tensor->numel - start < CHUNK_VALUES ? tensor->numel - start : CHUNK_VALUES;
    input_read(input, chunk, count * encoding->width, "data");
    for (int64_t i = 0; i < count; i++) {
      uint64_t bits = big_endian(chunk + i * encoding->width, encoding->width, true);
      uint32_t low_bits = (uint32_t)bits;
      if (encoding->dtype == DTYPE_FLOAT64) {
        memcpy((double *)tensor->data + start + i, &bits, sizeof bits);
      } else {
        memcpy((uint32_t *)tensor->data + start + i, &low_bits, sizeof low_bits);
      }
    }
  }
}

static Tensor *read_idx(Call *call) {
  const char *path = call->args[0].text;
  Input *input = input_open(path);
  uint8_t magic[4];
  input_read(input, magic, sizeof magic, "header");
  const Encoding *encoding = find_encoding(magic, path);
  int ndim = magic[3];
  REQUIRE(ndim <= MAX_DIMS, "%s has %d dimensions, but a tensor has at most %d", path, ndim, MAX_DIMS);

  int64_t sizes[MAX_DIMS] = {0};
  int64_t bytes = encoding->width, extent = sizeof(double);
  bool overflows = false;
  for (int dim = 0; dim < ndim; dim++) {
    uint8_t size[SIZE_BYTES];
    input_read(input, size, sizeof size, "header");
    sizes[dim] = (int64_t)big_endian(size, SIZE_BYTES, false);
    // Strides must fit even where another size is 0.
    overflows = overflows || __builtin_mul_overflow(extent, sizes[dim] ? sizes[dim] : 1, &extent);
    bytes = overflows ? 0 : bytes * sizes[dim];
  }
  Ints shape = {sizes, ndim};
  const char *content = pool_format("%s %s", encoding->name, ints_text(shape));
  REQUIRE(!overflows, "%s is corrupt: its header promises %s, which no file can hold", path, content);
  input_require_rest(input, bytes, content);

  Tensor *tensor = tensor_empty(shape, encoding->dtype, DEVICE_CPU);
  if (encoding->dtype == DTYPE_UINT8) {
    input_read(input, tensor->data, bytes, "data");
  } else {
    read_wide_values(input, encoding, tensor);
  }
  input_require_end(input);
  return tensor;
}

OPERATOR(read_idx, INTERNAL, "Text path", "Reads an IDX file, plain or gzip.", .forward = read_idx);
