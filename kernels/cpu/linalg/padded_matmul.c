#include "kernels/cpu/linalg/padded_matmul.h"

// So much of a panel, or of several shallow ones, stays near while the rows of the left matrix pass over it.
enum { PANEL_DEPTH = 256, NEAR_BYTES = 16 << 10 };

// More than a share of the second-level cache would be gone again before its use.
enum { MOST_UPCOMING_BYTES = 64 << 10 };

void prefetch_queue_add(PrefetchQueue *upcoming, Tile matrix, int64_t rows, int64_t columns) {
  int64_t size = dtype_size(matrix.dtype);
  if (rows * columns * size <= MOST_UPCOMING_BYTES) {
    upcoming->matrices[upcoming->count] = prefetch_of(matrix.data, rows, columns * size, matrix.row_stride * size);
    upcoming->matrices[upcoming->count++].pace = CACHE_LINE_BYTES / 2;
  }
}

// An odd number of cache lines, so that the rows of a column do not compete for one cache set.
static int64_t row_bytes(DType dtype, int64_t columns) {
  return (ceil_div(columns * dtype_size(dtype), CACHE_LINE_BYTES) | 1) * CACHE_LINE_BYTES;
}

int64_t padded_matrix_bytes(DType dtype, int64_t rows, int64_t columns) { return rows * row_bytes(dtype, columns); }

Tile padded_matrix(void *memory, DType dtype, int64_t columns) {
  return (Tile){memory, dtype, 1, row_bytes(dtype, columns) / dtype_size(dtype)};
}

static Strided strided_from(Tile matrix, int64_t size, int64_t row, int64_t column) {
  return (Strided){(char *)matrix.data + (row * matrix.row_stride + column * matrix.stride) * size,
                   matrix.row_stride * size, matrix.stride * size};
}

static void multiply_rows(const TileKernels *kernels, MatmulTile *tile, int64_t rows, PrefetchQueue *upcoming) {
  for (; rows > 0; rows -= tile->rows) {
    tile->rows = next_tile_rows(rows);
    if (tile->prefetch.runs <= 0 && upcoming->count > 0) {
      tile->prefetch = upcoming->matrices[--upcoming->count];
    }
    kernels->multiply(tile);
    tile->left.data += tile->rows * tile->left.row_stride;
    tile->output.data += tile->rows * tile->output.row_stride;
    tile->addend.data = tile->addend.data ? tile->output.data : NULL;
  }
}

void matmul_padded(Tile output, Tile left, Tile right, int64_t rows, int64_t columns, int64_t depth, bool accumulate,
                   PrefetchQueue *upcoming) {
  const TileKernels *kernels = tile_kernels(output.dtype);
  int64_t size = kernels->element_bytes, padded = (columns + kernels->lanes - 1) & -kernels->lanes;
  MatmulTile tile = {.panel_stride = kernels->panel_width * size, .has_output_near = true};
  for (int64_t first = 0; first < depth; first += PANEL_DEPTH) {
    tile.depth = smaller(depth - first, PANEL_DEPTH);
    int64_t width = ceil_div(NEAR_BYTES, tile.depth * tile.panel_stride) * kernels->panel_width;
    for (int64_t column = 0; column < padded; column += width) {
      tile.output = strided_from(output, size, 0, column);
      tile.left = strided_from(left, size, 0, first);
      tile.panel = strided_from(right, size, first, column);
      tile.addend = accumulate || first > 0 ? tile.output : (Strided){0};
      tile.columns = smaller(padded - column, width);
      multiply_rows(kernels, &tile, rows, upcoming);
    }
  }
  if (tile.prefetch.runs > 0) {
    upcoming->matrices[upcoming->count++] = tile.prefetch;
  }
}
