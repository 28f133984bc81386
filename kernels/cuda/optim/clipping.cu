// Gradient clipping. The list of gradients travels in the kernel's parameters, so one launch serves most models.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/primitives.h"
#include "kernels/cuda/warps.cuh"

enum { SPANS_PER_LAUNCH = 192, PER_THREAD = 16, PER_BLOCK = PER_THREAD * BLOCK_THREADS };

struct Spans {
  int count;
  unsigned first_block[SPANS_PER_LAUNCH];
  GradientSpan at[SPANS_PER_LAUNCH];
};

// This block's part of its gradient.
template <typename S> DEVICE S *own_part(const Spans &spans, int *count) {
  int own = 0;
  for (int step = 128; step > 0; step /= 2) {
    own += own + step < spans.count && spans.first_block[own + step] <= blockIdx.x ? step : 0;
  }
  int64_t first = (int64_t)(blockIdx.x - spans.first_block[own]) * PER_BLOCK;
  *count = (int)lesser(PER_BLOCK, spans.at[own].count - first);
  return (S *)spans.at[own].data + first;
}

template <typename S> static __global__ void sum_squares_of_parts(IN_PLACE Spans spans, double *sums) {
  int count;
  const S *part = own_part<S>(spans, &count);
  Arithmetic<S> sum = 0;
#pragma unroll
  for (int round = 0; round < PER_THREAD; round++) {
    int i = round * BLOCK_THREADS + (int)threadIdx.x;
    Arithmetic<S> value = i < count ? load(part + i) : 0;
    sum += value * value;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = sum;
  }
}

template <typename S> static __global__ void scale_parts(IN_PLACE Spans spans, const Arithmetic<S> *given) {
  Arithmetic<S> factor = *given;
  if (factor == 1) {
    return;
  }
  int count;
  S *part = own_part<S>(spans, &count);
  for (int i = (int)threadIdx.x; i < count; i += BLOCK_THREADS) {
    store(part + i, load(part + i) * factor);
  }
}

// Takes as many of the gradients as one launch can, and returns its number of blocks.
static unsigned take_spans(Spans *spans, const GradientSpan *gradients, int count) {
  static_assert(sizeof(Spans) + sizeof(void *) <= 4096, "a kernel's parameters take at most 4 KB");
  unsigned blocks = 0;
  spans->count = (int)lesser(count, SPANS_PER_LAUNCH);
  for (int i = 0; i < spans->count; i++) {
    spans->first_block[i] = blocks;
    spans->at[i] = gradients[i];
    blocks += (unsigned)divide_up(gradients[i].count, PER_BLOCK);
  }
  return blocks;
}

template <typename S> static void sum_all(double *total, const GradientSpan *gradients, int count) {
  Array sums = {NULL, DTYPE_FLOAT64, 1, {0}, {1}}, output = {total, DTYPE_FLOAT64, 1, {1}, {1}};
  for (int i = 0; i < count; i++) {
    sums.shape[0] += divide_up(gradients[i].count, PER_BLOCK);
  }
  sums.data = cuda_scratch(sums.shape[0] * (int64_t)sizeof(double));
  double *next = (double *)sums.data;
  Spans spans = {};
  for (int done = 0; done < count; done += spans.count) {
    unsigned blocks = take_spans(&spans, gradients + done, count - done);
    launch(sum_squares_of_parts<S>, blocks, BLOCK_THREADS, 0, spans, next);
    next += blocks;
  }
  cuda_reduce(REDUCE_SUM, &output, &sums, 1);
}

template <typename S> static void scale_all(const void *factor, const GradientSpan *gradients, int count) {
  Spans spans = {};
  for (int done = 0; done < count; done += spans.count) {
    unsigned blocks = take_spans(&spans, gradients + done, count - done);
    launch(scale_parts<S>, blocks, BLOCK_THREADS, 0, spans, (const Arithmetic<S> *)factor);
  }
}

void cuda_sum_squares(double *total, DType dtype, const GradientSpan *gradients, int count) {
  DISPATCH_REAL(dtype, sum_all, total, gradients, count);
}

void cuda_scale_gradients(const void *factor, DType dtype, const GradientSpan *gradients, int count) {
  DISPATCH_REAL(dtype, scale_all, factor, gradients, count);
}
