// Keeps long sums of products accurate, for every back end. It is compiled into the CUDA module too.
//
// Matrix kernels add their terms one after another in float32. The error grows with the length, until the sum is so
// large that it absorbs each new term. So a long sum is cut into chunks, and the reduce kernel adds the chunks' results
// in float64.
#ifndef DDP_BACKEND_CHUNKED_SUMS_H
#define DDP_BACKEND_CHUNKED_SUMS_H

#include "kernels/convolution.h"
#include "kernels/primitives.h"

// Up to this depth a float32 sum is good to a few parts in a million. 16-bit factors have errors of their own that
// hide those of a longer one.
enum { LONGEST_MATMUL_SUM = 1 << 14, LONGEST_16BIT_MATMUL_SUM = 1 << 18 };

// What a back end lends. The last two are as in its table, and need only be accurate for short sums.
typedef struct ChunkKernels {
  void *(*scratch)(int64_t bytes);
  size_t (*pool_mark)(void);
  void (*pool_drain)(size_t mark);
  void (*map)(const Map *map);
  void (*reduce)(Reduction reduction, const Array *output, const Array *input, double scale);
  void (*matmul)(const Array *output, const Array *left, const Array *right, const Array *bias);
  void (*weight_gradient)(const Convolution *convolution);
} ChunkKernels;

static inline bool sum_is_long(DType factors, int64_t depth) {
  return dtype_for_arithmetic(factors) == DTYPE_FLOAT32 &&
         depth > (factors == DTYPE_FLOAT32 ? LONGEST_MATMUL_SUM : LONGEST_16BIT_MATMUL_SUM);
}

// output = left * right + addend, for a long sum. `matmul` is asked for float32 results. `addend` is NULL, or has the
// output's shape and any strides, and may be the output, which need only be row-major.
void chunked_matmul(const ChunkKernels *kernels, const Array *output, const Array *left, const Array *right,
                    const Array *addend);

// As ConvolutionKernels.weight_gradient. No call of `weight_gradient` sums over more than `most_pixels`, and if there
// are several, each writes results of `partial_dtype`.
void chunked_weight_gradient(const ChunkKernels *kernels, const Convolution *convolution, int64_t most_pixels,
                             DType partial_dtype);

#endif
