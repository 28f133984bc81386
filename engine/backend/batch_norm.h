// Batch normalisation, in the steps between which ranks could exchange sums. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_BATCH_NORM_H
#define DDP_BACKEND_BATCH_NORM_H

#include "kernels/batch_norm.h"

typedef struct BatchNormKernels {
  // The mean and the biased variance of each channel. The variance stays accurate when the mean is large.
  void (*moments)(const Array *mean, const Array *variance, const Array *input);

  void (*normalize)(const Array *output, const Normalization *normalization);

  // For each channel, weight_grad = sum(grad * normal) and bias_grad = sum(grad).
  void (*parameter_gradients)(const Array *weight_grad, const Array *bias_grad, const Array *grad,
                              const Normalization *normalization);

  // input_grad = (grad - (bias_grad + normal * weight_grad) * share) * weight / sqrt(variance + eps), where `share`
  // is 1 over the number of values behind each mean.
  void (*input_gradient)(const Array *input_grad, const Array *grad, const Array *weight_grad, const Array *bias_grad,
                         double share, const Normalization *normalization);
} BatchNormKernels;

#endif
