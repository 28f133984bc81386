#include "io/tensors/stored_array.h"

#include <inttypes.h>
#include <string.h>

enum { CHUNK_VALUES = 1 << 13, MOST_ELEMENTS_LOG2 = 48 };

static uint64_t from_bool(uint64_t bits) { return bits != 0; }
static uint64_t from_unsigned(uint64_t bits) { return bits; }
static uint64_t from_int8(uint64_t bits) { return (bits ^ 0x80) - 0x80; }
static uint64_t from_int16(uint64_t bits) { return (bits ^ 0x8000) - 0x8000; }
static uint64_t from_e5m2(uint64_t bits) { return bits << 8; }

// Four bits of exponent with a bias of 7, three of fraction, no infinity, and one NaN of each sign.
static uint64_t from_e4m3(uint64_t bits) {
  static const uint16_t SUBNORMALS[] = {0, 0x1800, 0x1C00, 0x1E00, 0x2000, 0x2100, 0x2200, 0x2300};
  uint64_t sign = (bits & 0x80) << 8, magnitude = bits & 0x7F;
  if (magnitude == 0x7F) {
    return sign | 0x7E00;
  }
  return sign | (magnitude < 8 ? SUBNORMALS[magnitude] : (magnitude << 7) + ((15 - 7) << 10));
}

// The engine's own types come first, at the place of their DType.
static const ElementType ELEMENT_TYPES[] = {
    [DTYPE_BOOL] = {"bool", {"BOOL", "b1"}, 1, DTYPE_BOOL, from_bool},
    [DTYPE_UINT8] = {"uint8", {"U8", "u1", "\x08"}, 1, DTYPE_UINT8, NULL},
    [DTYPE_INT32] = {"int32", {"I32", "i4", "\x0C"}, 4, DTYPE_INT32, NULL},
    [DTYPE_INT64] = {"int64", {"I64", "i8"}, 8, DTYPE_INT64, NULL},
    [DTYPE_FLOAT16] = {"float16", {"F16", "f2"}, 2, DTYPE_FLOAT16, NULL},
    [DTYPE_BFLOAT16] = {"bfloat16", {"BF16"}, 2, DTYPE_BFLOAT16, NULL},
    [DTYPE_FLOAT32] = {"float32", {"F32", "f4", "\x0D"}, 4, DTYPE_FLOAT32, NULL},
    [DTYPE_FLOAT64] = {"float64", {"F64", "f8", "\x0E"}, 8, DTYPE_FLOAT64, NULL},
    {"int8", {"I8", "i1", "\x09"}, 1, DTYPE_INT32, from_int8},
    {"int16", {"I16", "i2", "\x0B"}, 2, DTYPE_INT32, from_int16},
    {"uint16", {"U16", "u2"}, 2, DTYPE_INT32, from_unsigned},
    {"uint32", {"U32", "u4"}, 4, DTYPE_INT64, from_unsigned},
    {"uint64", {"U64", "u8"}, 8, DTYPE_INT64, from_unsigned},
    {"float8_e4m3", {"F8_E4M3"}, 1, DTYPE_FLOAT16, from_e4m3},
    {"float8_e5m2", {"F8_E5M2"}, 1, DTYPE_FLOAT16, from_e5m2},
};

const ElementType *element_type_find(Format format, const char *code) {
  for (size_t i = 0; i < sizeof ELEMENT_TYPES / sizeof *ELEMENT_TYPES; i++) {
    if (ELEMENT_TYPES[i].codes[format] && strcmp(ELEMENT_TYPES[i].codes[format], code) == 0) {
      return &ELEMENT_TYPES[i];
    }
  }
  return NULL;
}

const ElementType *element_type_of(DType dtype) { return &ELEMENT_TYPES[dtype]; }

const char *stored_text(const StoredArray *stored) {
  return pool_format("%s %s", stored->type->name, ints_text((Ints){stored->shape, stored->ndim}));
}

void stored_require_ndim(int64_t ndim, const char *where) {
  REQUIRE(ndim <= MAX_DIMS, "%s has %" PRId64 " dimensions, but a tensor has at most %d", where, ndim, MAX_DIMS);
}

int64_t stored_bytes(const StoredArray *stored, const char *where) {
  int64_t extent = 1, bytes = stored->type->width;
  for (int dim = 0; dim < stored->ndim; dim++) {
    int64_t size = stored->shape[dim];
    // Strides must fit even where another size is 0.
    bool overflows = __builtin_mul_overflow(extent, size ? size : 1, &extent);
    REQUIRE(!overflows && extent <= INT64_C(1) << MOST_ELEMENTS_LOG2,
            "%s is corrupt: its header promises %s, which no file can hold", where, stored_text(stored));
    bytes *= size;
  }
  return bytes;
}

// With a constant width, each copy is one load or store.
static inline void unpack(size_t width, uint64_t *values, const uint8_t *bytes, int64_t count, bool is_big_endian) {
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = 0;
    memcpy(&bits, bytes + i * width, width);
    values[i] = is_big_endian ? __builtin_bswap64(bits) >> (64 - 8 * width) : bits;
  }
}

static inline void pack(size_t width, uint8_t *bytes, const uint64_t *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    memcpy(bytes + i * width, &values[i], width);
  }
}

#define WITH_WIDTH(width, function, ...) \
  ((width) == 1   ? function(1, __VA_ARGS__) \
   : (width) == 2 ? function(2, __VA_ARGS__) \
   : (width) == 4 ? function(4, __VA_ARGS__) \
                  : function(8, __VA_ARGS__))

static void convert_chunk(const StoredArray *stored, uint8_t *data, int64_t count, uint64_t *values) {
  const ElementType *type = stored->type;
  WITH_WIDTH(type->width, unpack, values, data, count, stored->is_big_endian);
  for (int64_t i = 0; type->convert && i < count; i++) {
    values[i] = type->convert(values[i]);
  }
  WITH_WIDTH(dtype_size(type->dtype), pack, data, values, count);
}

Tensor *stored_read(const StoredArray *stored, Input *input, const char *where) {
  const ElementType *type = stored->type;
  Ints shape = {stored->shape, stored->ndim};
  bool is_native = !type->convert && (!stored->is_big_endian || type->width == 1);
  Storage *mapped = is_native ? input_map(input, stored_bytes(stored, where), type->width) : NULL;
  if (mapped) {
    return tensor_over(mapped, 0, shape, type->dtype);
  }
  Tensor *tensor = tensor_empty(shape, type->dtype, DEVICE_CPU);
  if (is_native) {
    input_read(input, tensor->data, tensor->numel * type->width, "data");
    return tensor;
  }
  bool may_overflow = type->convert == from_unsigned && type->width == sizeof(int64_t);
  uint64_t values[CHUNK_VALUES];
  for (int64_t start = 0; start < tensor->numel; start += CHUNK_VALUES) {
    int64_t count = tensor->numel - start < CHUNK_VALUES ? tensor->numel - start : CHUNK_VALUES;
    // No type is narrowed, so the file's bytes fit where their values will be.
    uint8_t *data = (uint8_t *)tensor->data + start * dtype_size(tensor->dtype);
    input_read(input, data, count * type->width, "data");
    convert_chunk(stored, data, count, values);
    for (int64_t i = 0; may_overflow && i < count; i++) {
      REQUIRE(values[i] <= INT64_MAX, "%s holds the uint64 %" PRIu64 ", which int64 cannot; save it as float64", where,
              values[i]);
    }
  }
  return tensor;
}

Tensor *stored_read_rest(const StoredArray *stored, Input *input) {
  input_require_rest(input, stored_bytes(stored, input_name(input)), stored_text(stored));
  Tensor *tensor = stored_read(stored, input, input_name(input));
  input_require_end(input);
  return tensor;
}
