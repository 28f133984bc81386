// Layer, RMS and group normalisation as one problem. Valid as C and as CUDA C++.
//
// The input has shape (samples, groups, channels, places). A row is one group of one sample, and has a mean and a gain:
//
//   normal = (input - mean) * gain,  gain = 1 / sqrt(mean((input - mean)^2) + eps),  output = normal * weight + bias
//
// Each channel of each group has its weight and bias. Layer norm has one group and one place; so has RMS norm, which
// takes the mean as 0.
#ifndef DDP_KERNELS_ROW_NORM_H
#define DDP_KERNELS_ROW_NORM_H

#include "kernels/array.h"

// All arrays are contiguous. Those not shaped like the input have its arithmetic type.
typedef struct RowNorm {
  const Array *input;
  const Array *weight, *bias; // groups * channels values; either may be NULL.
  const Array *statistics;    // (samples * groups, 2): mean and gain. Forward writes them, and backward reads them.
  bool centers;
  double eps;
} RowNorm;

// Each is NULL unless it is wanted.
typedef struct RowNormGradients {
  const Array *input, *weight, *bias;
} RowNormGradients;

#endif
