// Matrix products. Each splits itself over threads, unless it is called from a parallel range, and gives the same bits
// on any number of them. They take no memory from the allocator, and cannot fail.
#ifndef DDP_KERNELS_CPU_LINALG_MATMUL_H
#define DDP_KERNELS_CPU_LINALG_MATMUL_H

#include "kernels/array.h"

// output[b] = left[b] * right[b], or += with `accumulate`. All have three dimensions and one arithmetic type. The
// elements of an output row are adjacent; other strides are free.
void matmul_kernel(const Array *output, const Array *left, const Array *right, bool accumulate);

// output[b] = left[b] * right[b] + bias, where `bias` is one contiguous row.
void matmul_with_bias(const Array *output, const Array *left, const Array *right, const void *bias);

// One product, and the sum of each row of `left`, whose columns are contiguous: the gradients of a weight and its bias.
void matmul_and_row_sums(const Array *output, const Array *left, const Array *right, void *sums);

// output[b] = left[b] * right[b] + bias, where each is float32, bfloat16 or float16, and the factors are row-major or
// column-major. Factors are converted a block at a time, as they are packed. Sums are float32, and rounded once.
// `bias` may be NULL. `in_pairs` asks for paired tiles (matmul_tiles.h), and needs two bfloat16 factors.
int64_t matmul_16bit_scratch_bytes(const Array *output);
void matmul_16bit(const Array *output, const Array *left, const Array *right, const float *bias, bool in_pairs,
                  void *scratch);

// A (depth, columns) matrix, rearranged once for many products, as in the steps of a recurrent layer.
typedef struct PackedMatrix {
  void *panels;
  DType dtype;
  int64_t depth, columns;
  bool runs_backwards; // Whether a product starts at its end, which the cache may hold from the one before.
} PackedMatrix;

// `matrix` is (1, depth, columns), with any strides. `memory` should be aligned to 64 bytes.
int64_t packed_matrix_bytes(const Array *matrix);
PackedMatrix pack_matrix(void *memory, const Array *matrix);

// As matmul_kernel, with one right matrix for the whole batch.
void matmul_packed(const Array *output, const Array *left, const PackedMatrix *right, bool accumulate);

#endif
