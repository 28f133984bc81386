// Passes over activations that treat each channel in its own way, in float32 or float64.
//
// Activations are contiguous, of shape (outer, C, inner). What belongs to the channels is (C), of the same dtype.
#ifndef DDP_KERNELS_CPU_CHANNELS_H
#define DDP_KERNELS_CPU_CHANNELS_H

#include "kernels/array.h"

typedef struct ChannelSum {
  double plain, product;
} ChannelSum;

// How many sums channel_sums needs room for. The first C are its results.
int64_t channel_sums_room(const Array *input);

// With d = input - center, sums grad and grad * d over each channel; without `grad`, d and d * d. The results do not
// depend on the number of threads.
void channel_sums(ChannelSum *sums, const Array *input, const Array *center, const Array *grad);

// output = (input - center) * slope + offset, plus grad * grad_slope if there is a `grad`.
typedef struct ChannelAffine {
  const Array *output, *input, *grad;
  const Array *center, *slope, *offset, *grad_slope;
} ChannelAffine;

void channel_affine(const ChannelAffine *affine);

#endif
