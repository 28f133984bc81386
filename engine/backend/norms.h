// The norms that measure each sample by itself, as kernels/row_norm.h defines them. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_NORMS_H
#define DDP_BACKEND_NORMS_H

#include "kernels/row_norm.h"

typedef struct NormKernels {
  // The variance stays accurate when the mean is large.
  void (*forward)(const Array *output, const RowNorm *norm);
  void (*backward)(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm);

  // Whether, for a norm that centers, all arrays of the input's shape may instead have their places before their
  // groups.
  bool takes_channels_last;
} NormKernels;

#endif
