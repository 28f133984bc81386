#include "backend/cpu/matmul_integers.h"

#include "core/allocator.h"
#include "kernels/cpu/linalg/matmul.h"
#include "kernels/cpu/tile.h"

enum { BLOCK_SIDE = 256, BLOCK_DEPTH = 512 };

static Tile tile_at(const Array *matrices, int64_t batch, int64_t row, int64_t column) {
  const int64_t *stride = matrices->stride;
  Tile tile = tile_of_run(matrices, batch * stride[0] + row * stride[1] + column * stride[2], stride[2]);
  tile.row_stride = stride[1];
  return tile;
}

static Array wide_matrix(void *memory, int64_t rows, int64_t columns) {
  return (Array){memory, DTYPE_INT64, 3, {1, rows, columns}, {0, columns, 1}};
}

static Array widened(void *memory, Tile from, int64_t rows, int64_t columns) {
  tile_copy(&(Tile){memory, DTYPE_INT64, 1, columns}, &from, rows, columns);
  return wide_matrix(memory, rows, columns);
}

bool matmul_narrow_integers(const Array *output, const Array *left, const Array *right, const Array *bias) {
  if (dtype_is_real(left->dtype) || left->dtype == DTYPE_INT64) {
    return false;
  }
  int64_t rows = output->shape[1], columns = output->shape[2], depth = left->shape[2];
  int64_t most_rows = smaller(BLOCK_SIDE, rows), most_columns = smaller(BLOCK_SIDE, columns),
          most_depth = smaller(BLOCK_DEPTH, depth);
  void *sums = allocator_scratch(DEVICE_CPU, most_rows * most_columns * dtype_size(DTYPE_INT64));
  void *lefts = allocator_scratch(DEVICE_CPU, most_rows * most_depth * dtype_size(DTYPE_INT64));
  void *rights = allocator_scratch(DEVICE_CPU, most_depth * most_columns * dtype_size(DTYPE_INT64));
  for (int64_t batch = 0; batch < output->shape[0]; batch++) {
    for (int64_t row = 0; row < rows; row += BLOCK_SIDE) {
      for (int64_t column = 0; column < columns; column += BLOCK_SIDE) {
        int64_t height = smaller(BLOCK_SIDE, rows - row), width = smaller(BLOCK_SIDE, columns - column);
        Array block =
            bias ? widened(sums, tile_of_run(bias, column, 1), height, width) : wide_matrix(sums, height, width);
        for (int64_t done = 0; done < depth; done += BLOCK_DEPTH) {
          int64_t count = smaller(BLOCK_DEPTH, depth - done);
          Array first = widened(lefts, tile_at(left, batch, row, done), height, count);
          Array second = widened(rights, tile_at(right, batch, done, column), count, width);
          matmul_kernel(&block, &first, &second, bias || done > 0);
        }
        Tile target = tile_at(output, batch, row, column);
        tile_copy(&target, &(Tile){sums, DTYPE_INT64, 1, width}, height, width);
      }
    }
  }
  return true;
}
