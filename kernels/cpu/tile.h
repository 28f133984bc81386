// Moves a small rectangle of elements between layouts and dtypes.
//
// This is the one place that deals with strides and stored types. The other loops have it bring a chunk into the
// first-level cache as plain float, double or int64_t, and so need just one contiguous form for each.
#ifndef DDP_KERNELS_CPU_TILE_H
#define DDP_KERNELS_CPU_TILE_H

#include "kernels/array.h"

enum { CHUNK = 1024 };

typedef union Chunk {
  _Alignas(64) float floats[CHUNK];
  double doubles[CHUNK];
  int64_t integers[CHUNK];
} Chunk;

// Element (row, column) is at row * row_stride + column * stride.
typedef struct Tile {
  void *data;
  DType dtype;
  int64_t stride;
  int64_t row_stride;
} Tile;

// The dtypes are equal, or one of them is an arithmetic type. The tiles are the same memory, or do not overlap.
void tile_copy(const Tile *to, const Tile *from, int64_t rows, int64_t columns);

// Returns `count` elements of the first row as a contiguous run of `dtype`: in place if they are so, else in `buffer`.
const void *tile_read_run(const Tile *from, int64_t count, DType dtype, Chunk *buffer);

// Writes `count` adjacent copies of a contiguous vector.
void repeat_row(void *rows, int64_t count, const Array *row);

static inline void *element_at(const void *data, DType dtype, int64_t offset) {
  return (char *)data + offset * dtype_size(dtype);
}

// The elements of an array that start at `offset`, `stride` apart.
static inline Tile tile_of_run(const Array *array, int64_t offset, int64_t stride) {
  return (Tile){element_at(array->data, array->dtype, offset), array->dtype, stride, 0};
}

static inline Tile tile_transposed(Tile tile) { return (Tile){tile.data, tile.dtype, tile.row_stride, tile.stride}; }

static inline int64_t smaller(int64_t first, int64_t second) { return first < second ? first : second; }
// The quotient rounded up, but at least 1.
static inline int64_t ceil_div(int64_t count, int64_t piece) {
  return count <= piece ? 1 : (count + piece - 1) / piece;
}

#endif
