// Passes over activations that treat each channel in its own way, in float32, float64 or bfloat16.
//
// Activations are contiguous, of shape (outer, C, inner). What belongs to the channels is (C), of their arithmetic
// type.
#ifndef DDP_KERNELS_CPU_NN_CHANNELWISE_H
#define DDP_KERNELS_CPU_NN_CHANNELWISE_H

#include "kernels/array.h"

// These passes alternate between work in the cache and reading memory, and the processor's own prefetching rests
// during the first. Asking for what lies a few bands further on keeps memory busy.
static inline void prefetch_ahead(const void *values) {
  enum { DISTANCE = 16384, INTO_SECOND_LEVEL = 2 };
  __builtin_prefetch((const char *)values + DISTANCE, 0, INTO_SECOND_LEVEL);
}

static inline double channel_value(const Array *vector, int64_t channel) {
  return vector->dtype == DTYPE_FLOAT64 ? ((double *)vector->data)[channel] : ((float *)vector->data)[channel];
}

static inline void set_channel_value(const Array *vector, int64_t channel, double value) {
  if (vector->dtype == DTYPE_FLOAT64) {
    ((double *)vector->data)[channel] = value;
  } else {
    ((float *)vector->data)[channel] = (float)value;
  }
}

typedef struct ChannelSum {
  double plain, product;
} ChannelSum;

// Computes a few rows of a gradient whose `inner` is 1, just before they are used, so that they never leave the cache.
typedef struct RowGenerator {
  void (*generate)(const void *context, void *rows, int64_t first, int64_t count);
  const void *context;
  void *scratch; // For a band of rows for each thread.
} RowGenerator;

// How many rows a band has, for an array whose second size is C.
int64_t channel_band_rows(const Array *array);

// How many sums channel_sums needs room for. The first C are its results.
int64_t channel_sums_capacity(const Array *input);

// With d = input - center, sums grad and grad * d over each channel; without `grad`, d and d * d. A `grad_generator`
// stands in for the memory of `grad`. The results do not depend on that, nor on the number of threads.
void channel_sums(ChannelSum *sums, const Array *input, const Array *center, const Array *grad,
                  const RowGenerator *grad_generator);

// output = (input - center) * scale + offset. If there is a `grad`, grad * grad_scale is added. Otherwise any `addend`
// is, after rounding, and then negative values become 0 if it `has_relu`.
typedef struct ChannelAffine {
  const Array *output, *input, *grad, *addend;
  const Array *center, *scale, *offset, *grad_scale;
  const RowGenerator *grad_generator;
  bool has_relu;
} ChannelAffine;

void channel_affine(const ChannelAffine *affine);

#endif
