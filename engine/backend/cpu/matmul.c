// Chooses between oneDNN and our own kernel for a matrix product.
#include "backend/cpu/matmul.h"

#include <string.h>

#include "backend/cpu/families.h"
#include "backend/cpu/matmul_16bit.h"
#include "backend/cpu/onednn/bfloat16.h"
#include "backend/cpu/onednn/onednn.h"
#include "backend/cpu/upcast.h"
#include "core/allocator.h"
#include "kernels/cpu/linalg/matmul.h"
#include "kernels/cpu/linalg/matmul_tiles.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"

// In multiply-adds for each matrix. Below it, oneDNN spends longer preparing than our kernel takes.
enum { SMALLEST_LIBRARY_PRODUCT = 16384 };
enum { WIDEST_VECTOR = 2, MOST_THREADS_FOR_SLICES = 4, ROWS_THAT_REPAY_PACKING = 128, AVX512_LANES = 16 };
enum { MOST_ROWS_TO_TURN = 192 };

// With narrow registers, the library's unrolled tiles are a tenth faster than ours on Intel's cores. On Zen 3 they are
// about as fast, but its gradients of wide weights run at half our speed.
static bool library_has_faster_tiles(void) {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) {
    return false;
  }
#endif
  return tile_kernels(DTYPE_FLOAT32)->lanes < AVX512_LANES;
}

// The library has loops of its own for vectors, and for many threads it cuts a matrix into a grid, where we cut slices.
static bool suits_library(const Array *output, const Array *left) {
  int64_t rows = output->shape[1], columns = output->shape[2];
  if (dtype_for_arithmetic(output->dtype) != DTYPE_FLOAT32 ||
      rows * columns < SMALLEST_LIBRARY_PRODUCT / left->shape[2]) {
    return false;
  }
  return rows <= WIDEST_VECTOR || columns <= WIDEST_VECTOR ||
         parallel_threads() > MOST_THREADS_FOR_SLICES * output->shape[0] ||
         (rows >= ROWS_THAT_REPAY_PACKING && library_has_faster_tiles());
}

void cpu_multiply(const Array *output, const Array *left, const Array *right, bool accumulate) {
  if (!suits_library(output, left) || !onednn_multiply(output, left, right, accumulate)) {
    multiply_matrices(output, left, right, accumulate);
  }
}

void cpu_multiply_and_sum(const Array *output, const Array *sums, const Array *left, const Array *right) {
  if (!suits_library(output, left)) {
    multiply_and_sum_left(output, left, right, sums->data);
    return;
  }
  cpu_multiply(output, left, right, false);
  int64_t rows = left->shape[1];
  Array terms = {left->data, left->dtype, 3, {1, left->shape[2], rows}, {0, left->stride[2], 1}};
  cpu_reduce(REDUCE_SUM, &(Array){sums->data, sums->dtype, 3, {1, 1, rows}, {0, rows, 1}}, &terms, 1);
}

void cpu_repeat_row(void *rows, int64_t count, const Array *row) {
  int64_t bytes = row->shape[0] * dtype_size(row->dtype);
  for (int64_t i = 0; i < count; i++) {
    memcpy((char *)rows + i * bytes, row->data, bytes);
  }
}

static Array transposed(const Array *matrix) {
  const int64_t *shape = matrix->shape, *stride = matrix->stride;
  return (Array){matrix->data, matrix->dtype, 3, {1, shape[2], shape[1]}, {0, stride[2], stride[1]}};
}

// A small batch by a layer's weight. The kernel would spend much of its time on turning the weight, so it is cheaper to
// turn the batch and the result.
static bool is_quicker_transposed(const Array *output, const Array *left, const Array *right) {
  int64_t rows = output->shape[1], depth = left->shape[2], columns = output->shape[2];
  const TileKernels *kernels = tile_kernels(output->dtype);
  return output->shape[0] == 1 && output->dtype == DTYPE_FLOAT32 && right->stride[1] == 1 &&
         rows % kernels->panel_width == 0 && rows <= MOST_ROWS_TO_TURN &&
         2 * rows * (depth + columns) <= depth * columns;
}

static void multiply_transposed(const Array *output, const Array *left, const Array *right, const Array *bias) {
  int64_t rows = output->shape[1], columns = output->shape[2];
  Tile sums = {allocator_scratch(DEVICE_CPU, rows * columns * dtype_size(output->dtype)), output->dtype, 1, rows};
  if (bias) {
    tile_copy(&sums, &(Tile){bias->data, bias->dtype, 0, 1}, columns, rows);
  }
  Array first = transposed(right), second = transposed(left);
  multiply_matrices(&(Array){sums.data, sums.dtype, 3, {1, columns, rows}, {0, rows, 1}}, &first, &second,
                    bias != NULL);
  sums = tile_flipped(sums);
  tile_copy(&(Tile){output->data, output->dtype, 1, columns}, &sums, rows, columns);
}

static void multiply(const Array *output, const Array *left, const Array *right, const Array *bias) {
  if (onednn_multiply_bfloat16(output, left, right, bias) || multiply_in_bands(output, left, right, bias)) {
    return;
  }
  const Array *result = staged_output(output);
  bool is_ours = !suits_library(result, left);
  if (is_ours && is_quicker_transposed(result, left, right)) {
    multiply_transposed(result, staged_input(left), staged_input(right), staged_input(bias));
  } else if (is_ours && bias) {
    multiply_with_bias(result, staged_input(left), staged_input(right), staged_input(bias)->data);
  } else {
    if (bias) {
      cpu_repeat_row(result->data, result->shape[0] * result->shape[1], staged_input(bias));
    }
    cpu_multiply(result, staged_input(left), staged_input(right), bias != NULL);
  }
  unstage(output, result);
}

const MatmulKernels cpu_matmul_kernels = {.multiply = multiply, .multiply_and_sum = cpu_multiply_and_sum};
