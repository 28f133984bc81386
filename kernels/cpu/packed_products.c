#include "kernels/cpu/packed_products.h"

#include <string.h>

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

// A tile of sums must fit in the registers: the tall one does with AVX-512, and the short one with AVX2.
enum { PANEL_BYTES = 128, TALL_TILE = 8, SHORT_TILE = 3 };

typedef struct Packing {
  void *panels;
  const Array *matrix;
} Packing;

typedef struct Product {
  void *output;
  const void *left;
  int64_t rows;
  const PackedMatrix *right;
  bool accumulate, has_wide_registers;
} Product;

#define LOOPS "kernels/cpu/packed_products.inc"
#include "kernels/cpu/for_reals.inc"

static int64_t panel_count(int64_t columns, DType dtype) {
  return (columns * dtype_size(dtype) + PANEL_BYTES - 1) / PANEL_BYTES;
}

static bool has_wide_registers(void) {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

int64_t packed_matrix_bytes(const Array *matrix) {
  return panel_count(matrix->shape[2], matrix->dtype) * matrix->shape[1] * PANEL_BYTES;
}

PackedMatrix pack_matrix(void *memory, const Array *matrix) {
  parallel_for(panel_count(matrix->shape[2], matrix->dtype), parallel_grain(matrix->shape[1] * PANEL_BYTES),
               matrix->dtype == DTYPE_FLOAT32 ? pack_panels_float : pack_panels_double, &(Packing){memory, matrix});
  return (PackedMatrix){memory, matrix->dtype, matrix->shape[1], matrix->shape[2], false};
}

void multiply_packed(void *output, const void *left, int64_t rows, PackedMatrix *right, bool accumulate) {
  parallel_for(panel_count(right->columns, right->dtype), parallel_grain(4 * rows * right->depth),
               right->dtype == DTYPE_FLOAT32 ? multiply_panels_float : multiply_panels_double,
               &(Product){output, left, rows, right, accumulate, has_wide_registers()});
  right->runs_backwards = !right->runs_backwards;
}
