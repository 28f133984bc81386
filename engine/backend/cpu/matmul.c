// Chooses between oneDNN and our own kernel for a matrix product.
#include "backend/cpu/matmul.h"

#include "backend/chunked_sums.h"
#include "backend/cpu/bfloat16_choice.h"
#include "backend/cpu/families.h"
#include "backend/cpu/matmul_integers.h"
#include "backend/cpu/onednn/bfloat16.h"
#include "backend/cpu/onednn/onednn.h"
#include "backend/cpu/upcast.h"
#include "core/allocator.h"
#include "core/object.h"
#include "kernels/cpu/linalg/few_rows.h"
#include "kernels/cpu/linalg/matmul.h"
#include "kernels/cpu/linalg/matmul_tiles.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"

// In multiply-adds for each matrix. Below it, oneDNN spends longer preparing than our kernel takes.
enum { SMALLEST_LIBRARY_MATMUL = 16384 };
enum { WIDEST_VECTOR = 2, MOST_THREADS_FOR_SLICES = 4, ROWS_THAT_REPAY_PACKING = 128, AVX512_LANES = 16 };
enum { MOST_ROWS_TO_TRANSPOSE = 192 };

#ifdef __x86_64__
// With narrow registers, the library's unrolled tiles are a tenth faster than ours on Intel's cores. On Zen 3 they are
// about as fast, but its gradients of wide weights run at half our speed.
static bool library_has_faster_tiles(void) {
  return !__builtin_cpu_is("amd") && tile_kernels(DTYPE_FLOAT32)->lanes < AVX512_LANES;
}

// The library has loops of its own for vectors, and for many threads it cuts a matrix into a grid, where we cut slices.
static bool suits_library(const Array *output, const Array *left) {
  int64_t rows = output->shape[1], columns = output->shape[2];
  if (output->dtype != DTYPE_FLOAT32 || rows * columns < SMALLEST_LIBRARY_MATMUL / left->shape[2]) {
    return false;
  }
  return rows <= WIDEST_VECTOR || columns <= WIDEST_VECTOR ||
         parallel_threads() > MOST_THREADS_FOR_SLICES * output->shape[0] ||
         (rows >= ROWS_THAT_REPAY_PACKING && library_has_faster_tiles());
}
#else
// On other processors, dnnl_sgemm is the library's reference loop unless it was built with a BLAS, and nothing tells
// which.
static bool suits_library(const Array *output, const Array *left) {
  (void)output, (void)left;
  return false;
}
#endif

static void multiply(const Array *output, const Array *left, const Array *right, const Array *bias);

static void *host_scratch(int64_t bytes) { return allocator_scratch(DEVICE_CPU, bytes); }

static const ChunkKernels chunk_kernels = {host_scratch, pool_mark,  pool_drain,
                                           cpu_map,      cpu_reduce, .matmul = multiply};

void cpu_matmul(const Array *output, const Array *left, const Array *right, bool accumulate) {
  if (sum_is_long(left->dtype, left->shape[2])) {
    chunked_matmul(&chunk_kernels, output, left, right, accumulate ? output : NULL);
  } else if (!suits_library(output, left) || !onednn_matmul(output, left, right, accumulate)) {
    matmul_kernel(output, left, right, accumulate);
  }
}

void cpu_matmul_and_row_sums(const Array *output, const Array *sums, const Array *left, const Array *right) {
  if (!suits_library(output, left) && !sum_is_long(left->dtype, left->shape[2])) {
    matmul_and_row_sums(output, left, right, sums->data);
    return;
  }
  cpu_matmul(output, left, right, false);
  int64_t rows = left->shape[1];
  Array terms = {left->data, left->dtype, 3, {1, left->shape[2], rows}, {0, left->stride[2], 1}};
  cpu_reduce(REDUCE_SUM, &(Array){sums->data, sums->dtype, 3, {1, 1, rows}, {0, rows, 1}}, &terms, 1);
}

static Array transposed(const Array *matrix) {
  const int64_t *shape = matrix->shape, *stride = matrix->stride;
  return (Array){matrix->data, matrix->dtype, 3, {1, shape[2], shape[1]}, {0, stride[2], stride[1]}};
}

// A small batch by a layer's weight. The kernel would spend much of its time on transposing the weight, so it is
// cheaper to transpose the batch and the result.
static bool is_quicker_transposed(const Array *output, const Array *left, const Array *right) {
  int64_t rows = output->shape[1], depth = left->shape[2], columns = output->shape[2];
  const TileKernels *kernels = tile_kernels(output->dtype);
  return output->shape[0] == 1 && output->dtype == DTYPE_FLOAT32 && right->stride[1] == 1 &&
         rows % kernels->panel_width == 0 && rows <= MOST_ROWS_TO_TRANSPOSE &&
         2 * rows * (depth + columns) <= depth * columns;
}

static void multiply_transposed(const Array *output, const Array *left, const Array *right, const Array *bias) {
  int64_t rows = output->shape[1], columns = output->shape[2];
  Tile sums = {allocator_scratch(DEVICE_CPU, rows * columns * dtype_size(output->dtype)), output->dtype, 1, rows};
  if (bias) {
    tile_copy(&sums, &(Tile){bias->data, bias->dtype, 0, 1}, columns, rows);
  }
  Array first = transposed(right), second = transposed(left);
  matmul_kernel(&(Array){sums.data, sums.dtype, 3, {1, columns, rows}, {0, rows, 1}}, &first, &second, bias != NULL);
  sums = tile_transposed(sums);
  tile_copy(&(Tile){output->data, output->dtype, 1, columns}, &sums, rows, columns);
}

static void multiply_16bit(const Array *output, const Array *left, const Array *right, const Array *bias) {
  if (sum_is_long(left->dtype, left->shape[2])) {
    const int64_t *shape = output->shape;
    Array *addend = bias ? &(Array){bias->data, bias->dtype, 3, {shape[0], shape[1], shape[2]}, {0, 0, 1}} : NULL;
    chunked_matmul(&chunk_kernels, output, left, right, addend);
    return;
  }
  Bfloat16Choice choice = left->dtype == DTYPE_BFLOAT16 ? bfloat16_choice() : (Bfloat16Choice){0};
  const float *wide_bias = bias ? upcast_input(bias)->data : NULL;
  if (few_rows_suit(left, right)) {
    matmul_few_rows(output, left, right, wide_bias, host_scratch(few_rows_scratch_bytes(left)));
  } else if (choice.uses_paired_tiles || !choice.uses_library || !onednn_matmul_bfloat16(output, left, right, bias)) {
    matmul_16bit(output, left, right, wide_bias, choice.uses_paired_tiles,
                 host_scratch(matmul_16bit_scratch_bytes(output)));
  }
}

static void multiply(const Array *output, const Array *left, const Array *right, const Array *bias) {
  if (matmul_narrow_integers(output, left, right, bias)) {
    return;
  }
  if (dtype_size(right->dtype) == 2) {
    multiply_16bit(output, left, right, bias);
    return;
  }
  bool is_ours = !suits_library(output, left) && !sum_is_long(output->dtype, left->shape[2]);
  if (is_ours && is_quicker_transposed(output, left, right)) {
    multiply_transposed(output, left, right, bias);
  } else if (is_ours && bias) {
    matmul_with_bias(output, left, right, bias->data);
  } else {
    if (bias) {
      repeat_row(output->data, output->shape[0] * output->shape[1], bias);
    }
    cpu_matmul(output, left, right, bias != NULL);
  }
}

const MatmulKernels cpu_matmul_kernels = {.multiply = multiply, .multiply_and_sum = cpu_matmul_and_row_sums};
