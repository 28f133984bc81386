// A block computes one square tile of a product, from slices of both factors that it stages in shared memory.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/nn/direct_convolution.h"
#include "kernels/math/scalar.h"

enum { TILE = 16, SLICE = 64, LOADS_PER_THREAD = SLICE / TILE };

// The rows of the left factor, or the columns of the right one.
struct Lines {
  const void *data;
  int64_t count, batch_step, line_step, depth_step;
};

struct Product {
  Lines rows, columns;
  void *output;
  const void *bias;
  DType dtype;
  int64_t depth, row_tiles, column_tiles, tiles;
};

template <typename T> struct Slice { T at[TILE][SLICE + 1]; }; // The odd length spreads lines over the banks.

// Neighbouring threads read neighbouring elements, whichever way the matrix lies.
template <typename T>
DEVICE void stage(Slice<T> &slice, const Lines &lines, DType dtype, int64_t batch, int64_t first_line,
                  int64_t first_depth, int64_t depth) {
  bool runs_in_depth = lines.depth_step == 1;
  T values[LOADS_PER_THREAD];
  int places[LOADS_PER_THREAD];
#pragma unroll
  for (int n = 0; n < LOADS_PER_THREAD; n++) {
    int i = n * TILE * TILE + (int)threadIdx.x;
    int line = runs_in_depth ? i / SLICE : i % TILE, k = runs_in_depth ? i % SLICE : i / TILE;
    int64_t offset =
        batch * lines.batch_step + (first_line + line) * lines.line_step + (first_depth + k) * lines.depth_step;
    bool is_inside = first_line + line < lines.count && first_depth + k < depth;
    values[n] = is_inside ? load_as<T>(lines.data, dtype, offset) : 0;
    places[n] = line * SLICE + k;
  }
#pragma unroll
  for (int n = 0; n < LOADS_PER_THREAD; n++) {
    slice.at[places[n] / SLICE][places[n] % SLICE] = values[n];
  }
}

// With IS_FLOAT32 the dtype is known here, so the loads are issued together.
template <typename T, bool IS_FLOAT32> static __global__ void multiply_tiles(Product product) {
  __shared__ Slice<T> left, right;
  DType dtype = IS_FLOAT32 ? DTYPE_FLOAT32 : product.dtype;
  int y = (int)threadIdx.x / TILE, x = (int)threadIdx.x % TILE;
  for (int64_t tile = blockIdx.x; tile < product.tiles; tile += gridDim.x) {
    int64_t band = tile / product.column_tiles, batch = band / product.row_tiles;
    int64_t first_row = band % product.row_tiles * TILE, first_column = tile % product.column_tiles * TILE;
    T sum = 0;
    for (int64_t first = 0; first < product.depth; first += SLICE) {
      stage(left, product.rows, dtype, batch, first_row, first, product.depth);
      stage(right, product.columns, dtype, batch, first_column, first, product.depth);
      __syncthreads();
      int length = (int)lesser(SLICE, product.depth - first);
      for (int k = 0; k < length; k++) {
        sum = math_add(sum, math_mul(left.at[y][k], right.at[x][k]));
      }
      __syncthreads();
    }
    int64_t row = first_row + y, column = first_column + x;
    if (row < product.rows.count && column < product.columns.count) {
      sum = product.bias ? math_add(sum, load_as<T>(product.bias, dtype, column)) : sum;
      store_as(product.output, dtype, (batch * product.rows.count + row) * product.columns.count + column, sum);
    }
  }
}

template <typename T, bool IS_FLOAT32 = false> static void multiply(const Product &product) {
  launch(multiply_tiles<T, IS_FLOAT32>, blocks_for(product.tiles, 1), TILE * TILE, 0, product);
}

void cuda_multiply_directly(const Array *output, const Array *left, const Array *right, const Array *bias) {
  int64_t row_tiles = divide_up(output->shape[1], TILE), column_tiles = divide_up(output->shape[2], TILE);
  Product product = {{left->data, left->shape[1], left->stride[0], left->stride[1], left->stride[2]},
                     {right->data, right->shape[2], right->stride[0], right->stride[2], right->stride[1]},
                     output->data,
                     bias ? bias->data : NULL,
                     output->dtype,
                     left->shape[2],
                     row_tiles,
                     column_tiles,
                     output->shape[0] * row_tiles * column_tiles};
  if (output->dtype == DTYPE_FLOAT32) {
    multiply<float, true>(product);
  } else {
    DISPATCH_ARITHMETIC(output->dtype, multiply, product);
  }
}

template <typename S, int N>
static __global__ void add_to_packs(Pack<S, N> *output, const Pack<S, N> *bias, int64_t count, int64_t period) {
  FOR_EACH_IN_GRID(i, count) {
    Pack<S, N> values = output[i], added = bias[i % period];
    for (int n = 0; n < N; n++) {
      store(&values.at[n], load(&values.at[n]) + load(&added.at[n]));
    }
    output[i] = values;
  }
}

template <typename S, int N> static void add_packs(const Array *output, const Array *bias) {
  int64_t count = array_numel(output) / N;
  launch(add_to_packs<S, N>, blocks_for(count), BLOCK_THREADS, 0, (Pack<S, N> *)output->data,
         (const Pack<S, N> *)bias->data, count, bias->shape[0] / N);
}

template <typename S> static void add_bias(const Array *output, const Array *bias) {
  if (bias->shape[0] % Pack<S>::COUNT == 0 && is_aligned(output->data) && is_aligned(bias->data)) {
    add_packs<S, Pack<S>::COUNT>(output, bias);
  } else {
    add_packs<S, 1>(output, bias);
  }
}

void cuda_add_bias(const Array *output, const Array *bias) { DISPATCH_REAL(output->dtype, add_bias, output, bias); }
