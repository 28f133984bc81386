// Chooses between oneDNN and our own kernel for a matrix product.
#include "backend/cpu/products.h"

#include <string.h>

#include "backend/cpu/layers.h"
#include "backend/cpu/narrow_products.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/onednn_bfloat16.h"
#include "backend/cpu/staging.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/product_tiles.h"
#include "kernels/cpu/products.h"

// In multiply-adds for each matrix. Below it, oneDNN spends longer preparing than our kernel takes.
enum { SMALLEST_LIBRARY_PRODUCT = 16384 };
enum { WIDEST_VECTOR = 2, MOST_THREADS_FOR_SLICES = 4, ROWS_THAT_REPAY_PACKING = 128, AVX512_LANES = 16 };

// The library has loops of its own for vectors; it cuts one matrix into a grid for many threads, where we cut slices;
// and with narrow registers its unrolled tiles are faster than ours.
static bool suits_library(const Array *output, const Array *left) {
  int64_t rows = output->shape[1], columns = output->shape[2];
  if (dtype_for_arithmetic(output->dtype) != DTYPE_FLOAT32 ||
      rows * columns < SMALLEST_LIBRARY_PRODUCT / left->shape[2]) {
    return false;
  }
  return rows <= WIDEST_VECTOR || columns <= WIDEST_VECTOR ||
         parallel_threads() > MOST_THREADS_FOR_SLICES * output->shape[0] ||
         (rows >= ROWS_THAT_REPAY_PACKING && tile_kernels(DTYPE_FLOAT32)->lanes < AVX512_LANES);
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

static void multiply(const Array *output, const Array *left, const Array *right, const Array *bias) {
  if (onednn_multiply_bfloat16(output, left, right, bias) || multiply_in_bands(output, left, right, bias)) {
    return;
  }
  const Array *result = staged_output(output);
  if (bias && !suits_library(result, left)) {
    multiply_with_bias(result, staged_input(left), staged_input(right), staged_input(bias)->data);
  } else {
    if (bias) {
      cpu_repeat_row(result->data, result->shape[0] * result->shape[1], staged_input(bias));
    }
    cpu_multiply(result, staged_input(left), staged_input(right), bias != NULL);
  }
  unstage(output, result);
}

const ProductKernels cpu_products = {.multiply = multiply, .multiply_and_sum = cpu_multiply_and_sum};
