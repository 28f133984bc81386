// Chooses between oneDNN and the portable loops for a matrix product.
#include "backend/cpu/products.h"

#include <string.h>

#include "backend/cpu/layers.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/staging.h"
#include "kernels/cpu/products.h"

// In multiply-adds for each matrix. Below it, oneDNN spends longer preparing than the portable loops take.
enum { SMALLEST_LIBRARY_PRODUCT = 16384 };

void cpu_multiply(const Array *output, const Array *left, const Array *right, bool accumulate) {
  bool is_large = output->shape[1] * output->shape[2] >= SMALLEST_LIBRARY_PRODUCT / left->shape[2];
  if (!is_large || !onednn_multiply(output, left, right, accumulate)) {
    multiply_matrices(output, left, right, accumulate);
  }
}

void cpu_repeat_row(void *rows, int64_t count, const Array *row) {
  int64_t bytes = row->shape[0] * dtype_size(row->dtype);
  for (int64_t i = 0; i < count; i++) {
    memcpy((char *)rows + i * bytes, row->data, bytes);
  }
}

static void multiply(const Array *output, const Array *left, const Array *right, const Array *bias) {
  const Array *result = staged_output(output);
  if (bias) {
    cpu_repeat_row(result->data, result->shape[0] * result->shape[1], staged_input(bias));
  }
  cpu_multiply(result, staged_input(left), staged_input(right), bias != NULL);
  unstage(output, result);
}

const ProductKernels cpu_products = {.multiply = multiply};
