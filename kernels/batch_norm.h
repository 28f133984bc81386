// The arguments of batch normalisation. Valid as C and as CUDA C++.
//
// Activations and their gradients are contiguous, of one real dtype, and of shape (outer, C, inner): inner is 1 for
// channels-last memory. All other arrays are (C), contiguous, and of the activations' arithmetic type.
#ifndef DDP_KERNELS_BATCH_NORM_H
#define DDP_KERNELS_BATCH_NORM_H

#include "kernels/array.h"

// normal = (input - mean) / sqrt(variance + eps), and output = normal * weight + bias.
typedef struct Normalization {
  const Array *input, *mean, *variance;
  const Array *weight, *bias; // Either may be NULL.
  double eps;
  // From FusionKernels.grad_generator, or NULL. It computes the values of `grad`, which then holds none.
  const struct RowGenerator *grad_generator;
} Normalization;

#endif
