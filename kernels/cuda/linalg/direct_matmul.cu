// A block computes one square tile of the result, from slices of both factors that it loads into shared memory.
#include "kernels/cuda/linalg/direct_matmul.h"

#include "kernels/cuda/elements.cuh"
#include "kernels/math/scalar.h"

enum { TILE = 16, SLICE = 64, LOADS_PER_THREAD = SLICE / TILE };

// The rows of the left factor, or the columns of the right one.
struct Factor {
  const void *data;
  int64_t count, batch_step, line_step, depth_step;
};

struct Matmul {
  Factor rows, columns;
  void *output;
  const void *bias;
  DType dtype, output_dtype;
  int64_t depth, row_tiles, column_tiles, tiles;
};

template <typename T> struct Slice { T at[TILE][SLICE + 1]; }; // The odd length spreads rows over the banks.

// Neighbouring threads read neighbouring elements, whichever way the matrix lies.
template <typename T>
DEVICE void load_slice(Slice<T> &slice, const Factor &factor, DType dtype, int64_t batch, int64_t first_line,
                       int64_t first_depth, int64_t depth) {
  bool runs_in_depth = factor.depth_step == 1;
  T values[LOADS_PER_THREAD];
  int places[LOADS_PER_THREAD];
#pragma unroll
  for (int n = 0; n < LOADS_PER_THREAD; n++) {
    int i = n * TILE * TILE + (int)threadIdx.x;
    int line = runs_in_depth ? i / SLICE : i % TILE, k = runs_in_depth ? i % SLICE : i / TILE;
    int64_t offset =
        batch * factor.batch_step + (first_line + line) * factor.line_step + (first_depth + k) * factor.depth_step;
    bool is_inside = first_line + line < factor.count && first_depth + k < depth;
    values[n] = is_inside ? load_as<T>(factor.data, dtype, offset) : 0;
    places[n] = line * SLICE + k;
  }
#pragma unroll
  for (int n = 0; n < LOADS_PER_THREAD; n++) {
    slice.at[places[n] / SLICE][places[n] % SLICE] = values[n];
  }
}

// With IS_FLOAT32 the dtype is known here, so the loads are issued together.
template <typename T, bool IS_FLOAT32> static __global__ void multiply_tiles(Matmul matmul) {
  __shared__ Slice<T> left, right;
  DType dtype = IS_FLOAT32 ? DTYPE_FLOAT32 : matmul.dtype;
  int y = (int)threadIdx.x / TILE, x = (int)threadIdx.x % TILE;
  for (int64_t tile = blockIdx.x; tile < matmul.tiles; tile += gridDim.x) {
    int64_t band = tile / matmul.column_tiles, batch = band / matmul.row_tiles;
    int64_t first_row = band % matmul.row_tiles * TILE, first_column = tile % matmul.column_tiles * TILE;
    T sum = 0;
    for (int64_t first = 0; first < matmul.depth; first += SLICE) {
      load_slice(left, matmul.rows, dtype, batch, first_row, first, matmul.depth);
      load_slice(right, matmul.columns, dtype, batch, first_column, first, matmul.depth);
      __syncthreads();
      int length = (int)lesser(SLICE, matmul.depth - first);
      for (int k = 0; k < length; k++) {
        sum = math_add(sum, math_mul(left.at[y][k], right.at[x][k]));
      }
      __syncthreads();
    }
    int64_t row = first_row + y, column = first_column + x;
    if (row < matmul.rows.count && column < matmul.columns.count) {
      sum = matmul.bias ? math_add(sum, load_as<T>(matmul.bias, dtype, column)) : sum;
      store_as(matmul.output, IS_FLOAT32 ? DTYPE_FLOAT32 : matmul.output_dtype,
               (batch * matmul.rows.count + row) * matmul.columns.count + column, sum);
    }
  }
}

template <typename T, bool IS_FLOAT32 = false> static void multiply(const Matmul &matmul) {
  launch(multiply_tiles<T, IS_FLOAT32>, blocks_for(matmul.tiles, 1), TILE * TILE, 0, matmul);
}

void cuda_direct_matmul(const Array *output, const Array *left, const Array *right, const Array *bias) {
  int64_t row_tiles = divide_up(output->shape[1], TILE), column_tiles = divide_up(output->shape[2], TILE);
  Matmul matmul = {{left->data, left->shape[1], left->stride[0], left->stride[1], left->stride[2]},
                   {right->data, right->shape[2], right->stride[0], right->stride[2], right->stride[1]},
                   output->data,
                   bias ? bias->data : NULL,
                   left->dtype,
                   output->dtype,
                   left->shape[2],
                   row_tiles,
                   column_tiles,
                   output->shape[0] * row_tiles * column_tiles};
  if (left->dtype == DTYPE_FLOAT32) {
    multiply<float, true>(matmul);
  } else {
    DISPATCH_ARITHMETIC(output->dtype, multiply, matmul);
  }
}
