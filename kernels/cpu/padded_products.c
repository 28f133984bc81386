#include "kernels/cpu/padded_products.h"

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"

// A tile of sums must fit in the registers: the whole one does with AVX-512, and a quarter of it with AVX2.
enum { CACHE_LINE = 64, TILE_ROWS = 8, TILE_BYTES = 2 * CACHE_LINE };

// So many rows of a tile's width stay in the first-level cache.
enum { PANEL_DEPTH = 128 };

typedef struct Product {
  Tile output, left, right;
  int64_t rows, columns, depth;
  bool accumulate;
  Upcoming *upcoming;
} Product;

// Prefetches come a row at a time, about as fast as memory answers. More than a share of the second-level cache would
// be gone again before its use.
enum { STEPS_PER_PREFETCH = 8, MOST_UPCOMING_BYTES = 64 << 10 };

void upcoming_add(Upcoming *upcoming, Tile matrix, int64_t rows, int64_t columns) {
  int64_t size = dtype_size(matrix.dtype);
  if (rows * columns * size <= MOST_UPCOMING_BYTES) {
    upcoming->matrices[upcoming->count++] =
        (struct UpcomingRows){matrix.data, rows, columns * size, matrix.row_stride * size};
  }
}

ALWAYS_INLINE void prefetch_row(Upcoming *upcoming) {
  if (upcoming->count > 0) {
    struct UpcomingRows *rows = &upcoming->matrices[upcoming->count - 1];
    for (int64_t done = 0; done < rows->bytes; done += CACHE_LINE) {
      __builtin_prefetch(rows->next + done, 0, 2);
    }
    rows->next += rows->stride_bytes;
    upcoming->count -= --rows->count == 0;
  }
}

#define LOOPS "kernels/cpu/padded_products.inc"
#include "kernels/cpu/for_reals.inc"

// An odd number of cache lines, so that the rows of a column do not compete for one cache set.
static int64_t row_bytes(DType dtype, int64_t columns) {
  return pieces_of(columns * dtype_size(dtype), TILE_BYTES) * TILE_BYTES + CACHE_LINE;
}

int64_t padded_matrix_bytes(DType dtype, int64_t rows, int64_t columns) {
  return pieces_of(rows, TILE_ROWS) * TILE_ROWS * row_bytes(dtype, columns);
}

Tile padded_matrix(void *memory, DType dtype, int64_t columns) {
  return (Tile){memory, dtype, 1, row_bytes(dtype, columns) / dtype_size(dtype)};
}

// A sanitized build has no clones, and so tries the narrow tiles.
static bool has_wide_registers(void) {
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
  return __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

void multiply_padded(Tile output, Tile left, Tile right, int64_t rows, int64_t columns, int64_t depth, bool accumulate,
                     Upcoming *upcoming) {
  Product product = {output, left, right, rows, columns, depth, accumulate, upcoming};
  if (output.dtype == DTYPE_FLOAT32) {
    (has_wide_registers() ? multiply_wide_float : multiply_narrow_float)(&product);
  } else {
    (has_wide_registers() ? multiply_wide_double : multiply_narrow_double)(&product);
  }
}
