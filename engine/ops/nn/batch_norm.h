// The steps of batch normalisation, which its form across ranks shares. Inputs have shape (N, C, ...).
#ifndef DDP_OPS_NN_BATCH_NORM_H
#define DDP_OPS_NN_BATCH_NORM_H

#include "backend/batch_norm.h"
#include "dispatch/operator.h"

#define BATCH_NORM_SIGNATURE \
  "Tensor input, Tensor? running_mean, Tensor? running_var, Tensor? weight, Tensor? bias, " \
  "Bool training = false, Number momentum = 0.1, Number eps = 1e-5"

typedef struct Moments {
  Tensor *mean, *variance;
} Moments;

static inline int64_t values_in_channel(const Tensor *input) { return input->numel / input->shape[1]; }

// A vector of C, shaped to broadcast against the input.
Tensor *over_channels(Tensor *vector, const Tensor *input);

// Of an input that is not empty. They have no history, and the variance is the biased one.
Moments channel_moments(Tensor *input);

// Both take the arguments of BATCH_NORM_SIGNATURE.
void batch_norm_check(const Value *args);
void batch_norm_update_running(const Value *args, Moments moments, int64_t count);

// The fused backward, for a device that has the kernels and an input that is not empty: see backend/batch_norm.h.
typedef struct ChannelGradient {
  Tensor *input;
  const Array *grad;
  Normalization normalization;
} ChannelGradient;

ChannelGradient channel_gradient(Tensor *grad, Tensor *input, Moments moments, Tensor *weight, double eps);
void channel_gradient_sums(const ChannelGradient *gradient, Tensor *weight_grad, Tensor *bias_grad);
Tensor *channel_gradient_of_input(const ChannelGradient *gradient, Tensor *weight_grad, Tensor *bias_grad,
                                  int64_t count);

#endif
