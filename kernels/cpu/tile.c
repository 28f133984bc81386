#include "kernels/cpu/tile.h"

#include "kernels/cpu/parallel.h"
#include "kernels/math/elements.h"

typedef void (*TileFunction)(const Tile *to, const Tile *from, int64_t rows, int64_t columns);

#define DEFINE_TILE_FUNCTION(name, To, From, convert) \
  VECTORISED static void name(const Tile *to, const Tile *from, int64_t rows, int64_t columns) { \
    const Tile target = *to; \
    const Tile source = *from; \
    for (int64_t row = 0; row < rows; row++) { \
      To *output = (To *)target.data + row * target.row_stride; \
      const From *input = (const From *)source.data + row * source.row_stride; \
      if (target.stride == 1 && source.stride == 1) { \
        _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) { output[i] = convert(input[i]); } \
      } else if (target.stride == 1 && source.stride == -1) { \
        _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) { output[i] = convert(input[-i]); } \
      } else if (target.stride == 1 && source.stride == 0) { \
        To value = convert(*input); \
        for (int64_t i = 0; i < columns; i++) { \
          output[i] = value; \
        } \
      } else { \
        _Pragma("omp simd simdlen(1)") for (int64_t i = 0; i < columns; i++) { \
          output[i * target.stride] = convert(input[i * source.stride]); \
        } \
      } \
    } \
  }

#define DEFINE_CONVERSIONS(name, dtype, Stored, Arithmetic, T) \
  DEFINE_TILE_FUNCTION(load_##name##_##T, T, Stored, decode_##name##_##T) \
  DEFINE_TILE_FUNCTION(store_##name##_##T, Stored, T, encode_##name##_##T)
// NOLINTBEGIN(bugprone-branch-clone): it takes all loops under a pragma for the same.
ELEMENT_TYPES(DEFINE_CONVERSIONS, float)
ELEMENT_TYPES(DEFINE_CONVERSIONS, double)
ELEMENT_TYPES(DEFINE_CONVERSIONS, int64_t)
DEFINE_TILE_FUNCTION(copy_bytes, uint8_t, uint8_t, (uint8_t))
DEFINE_TILE_FUNCTION(copy_halves, uint16_t, uint16_t, (uint16_t))
// NOLINTEND(bugprone-branch-clone)

#define CONVERSION_ENTRY(name, dtype, Stored, Arithmetic, direction, T) [dtype] = direction##_##name##_##T,
#define CONVERSION_TABLE(direction) \
  { \
    [DTYPE_FLOAT32] = {ELEMENT_TYPES(CONVERSION_ENTRY, direction, float)}, \
    [DTYPE_FLOAT64] = {ELEMENT_TYPES(CONVERSION_ENTRY, direction, double)}, \
    [DTYPE_INT64] = {ELEMENT_TYPES(CONVERSION_ENTRY, direction, int64_t)}, \
  }

// By arithmetic type, then by stored type.
static const TileFunction loads[DTYPE_COUNT][DTYPE_COUNT] = CONVERSION_TABLE(load);
static const TileFunction stores[DTYPE_COUNT][DTYPE_COUNT] = CONVERSION_TABLE(store);

static TileFunction tile_function(DType to, DType from) {
  if (to == from && dtype_size(to) <= 2) {
    return dtype_size(to) == 1 ? copy_bytes : copy_halves;
  }
  // Moving a float leaves its bits alone.
  if (to == from && to == DTYPE_INT32) {
    return load_float32_float;
  }
  return loads[to][from] ? loads[to][from] : stores[from][to];
}

enum { SQUARE = 8 };

typedef uint32_t Words __attribute__((vector_size(SQUARE * sizeof(uint32_t))));

#ifdef __clang__
#define SHUFFLE(first, second, ...) __builtin_shufflevector(first, second, __VA_ARGS__)
#else
#define SHUFFLE(first, second, ...) __builtin_shuffle(first, second, (Words){__VA_ARGS__})
#endif

// Three perfect shuffles of the 64 elements swap the row's bits of each position with the column's.
ALWAYS_INLINE void transpose_square(uint32_t *output, int64_t output_stride, const uint32_t *input,
                                    int64_t input_stride) {
  Words lines[SQUARE];
  Words shuffled[SQUARE];
  for (int64_t i = 0; i < SQUARE; i++) {
    memcpy(&lines[i], input + i * input_stride, sizeof(Words));
  }
  for (int round = 0; round < 3; round++) {
    for (int64_t i = 0; i < SQUARE / 2; i++) {
      shuffled[2 * i] = SHUFFLE(lines[i], lines[i + SQUARE / 2], 0, 8, 1, 9, 2, 10, 3, 11);
      shuffled[2 * i + 1] = SHUFFLE(lines[i], lines[i + SQUARE / 2], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    for (int i = 0; i < SQUARE; i++) {
      lines[i] = shuffled[i];
    }
  }
  for (int64_t i = 0; i < SQUARE; i++) {
    memcpy(output + i * output_stride, &lines[i], sizeof(Words));
  }
}

// For 4-byte elements, from contiguous columns to contiguous rows. The last squares overlap their neighbours.
VECTORISED static void transpose_words(const Tile *to, const Tile *from, int64_t rows, int64_t columns) {
  const Tile target = *to;
  const Tile source = *from;
  for (int64_t next_row = 0; next_row < rows; next_row += SQUARE) {
    for (int64_t next_column = 0; next_column < columns; next_column += SQUARE) {
      int64_t row = smaller(next_row, rows - SQUARE);
      int64_t column = smaller(next_column, columns - SQUARE);
      transpose_square((uint32_t *)target.data + row * target.row_stride + column, target.row_stride,
                       (const uint32_t *)source.data + column * source.stride + row, source.stride);
    }
  }
}

enum { VECTOR = 8 };

typedef float Floats __attribute__((vector_size(VECTOR * sizeof(float)), aligned(sizeof(float))));

// A row's last vector overlaps the one before it.
ALWAYS_INLINE void spread(float *values, int64_t row_length, const float *column, int64_t stride, int64_t rows,
                          int64_t columns) {
  for (int64_t row = 0; row < rows; row++, values += row_length) {
    float value = column[row * stride];
    Floats repeated = {value, value, value, value, value, value, value, value};
    for (int64_t i = 0; i < columns - VECTOR; i += VECTOR) {
      *(Floats *)(values + i) = repeated;
    }
    *(Floats *)(values + columns - VECTOR) = repeated;
  }
}

// Repeats one float along each row. Short rows cost far less where their length is known.
VECTORISED static void spread_column(float *values, int64_t row_length, const float *column, int64_t stride,
                                     int64_t rows, int64_t columns) {
  switch (columns) {
  case VECTOR:
    spread(values, row_length, column, stride, rows, VECTOR);
    break;
  case 2 * VECTOR:
    spread(values, row_length, column, stride, rows, 2L * VECTOR);
    break;
  case 4 * VECTOR:
    spread(values, row_length, column, stride, rows, 4L * VECTOR);
    break;
  case 8 * VECTOR:
    spread(values, row_length, column, stride, rows, 8L * VECTOR);
    break;
  default:
    spread(values, row_length, column, stride, rows, columns);
  }
}

// Contiguous rows may be too short to pay for a general loop each.
VECTORISED static void copy_rows(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                                 int64_t columns) {
  for (int64_t row = 0; row < rows; row++, to += to_stride, from += from_stride) {
    for (int64_t i = 0; i < columns - VECTOR; i += VECTOR) {
      *(Floats *)(to + i) = *(const Floats *)(from + i);
    }
    *(Floats *)(to + columns - VECTOR) = *(const Floats *)(from + columns - VECTOR);
  }
}

void tile_copy(const Tile *to, const Tile *from, int64_t rows, int64_t columns) {
  TileFunction function = tile_function(to->dtype, from->dtype);
  bool fills_float_rows =
      to->dtype == DTYPE_FLOAT32 && from->dtype == DTYPE_FLOAT32 && to->stride == 1 && columns >= VECTOR;
  if (rows == 1) {
    function(to, from, 1, columns);
  } else if (to->row_stride == to->stride * columns && from->row_stride == from->stride * columns) {
    function(to, from, 1, rows * columns);
  } else if (fills_float_rows && from->stride == 1) {
    copy_rows(to->data, to->row_stride, from->data, from->row_stride, rows, columns);
  } else if (fills_float_rows && from->stride == 0) {
    spread_column(to->data, to->row_stride, from->data, from->row_stride, rows, columns);
  } else if (columns < SQUARE && rows > columns) {
    Tile target = tile_transposed(*to);
    Tile source = tile_transposed(*from);
    function(&target, &source, columns, rows);
  } else if (to->dtype == from->dtype && dtype_size(to->dtype) == 4 && rows >= SQUARE && columns >= SQUARE &&
             to->stride == 1 && from->stride > 1 && from->row_stride == 1) {
    transpose_words(to, from, rows, columns);
  } else {
    function(to, from, rows, columns);
  }
}

const void *tile_read_run(const Tile *from, int64_t count, DType dtype, Chunk *buffer) {
  if (from->dtype == dtype && (from->stride == 1 || count == 1)) {
    return from->data;
  }
  tile_copy(&(Tile){buffer, dtype, 1, 0}, from, 1, count);
  return buffer;
}

void repeat_row(void *rows, int64_t count, const Array *row) {
  int64_t bytes = row->shape[0] * dtype_size(row->dtype);
  for (int64_t i = 0; i < count; i++) {
    memcpy((char *)rows + i * bytes, row->data, bytes);
  }
}
