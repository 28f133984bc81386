// Fuses batch norm, a residual sum, relu and max pooling, on a back end that has fusion kernels.
//
// They stay separate operators with the ordinary graph. But a result is deferred (core/deferral.h): it holds a
// description of its values (backend/fusion.h), which the next operator extends or reads in place of them:
//
//   forward   _batch_norm starts one, _add and relu extend it, and _max_pool2d reads it.
//   backward  _max_pool2d_backward starts one, _relu_backward extends it, and the gradient of _batch_norm reads it.
//
// Any other use fills the tensor, in one pass. The functions that defer are given a new result, and return false,
// having done nothing, if it cannot be fused.
#ifndef DDP_DISPATCH_FUSION_H
#define DDP_DISPATCH_FUSION_H

#include "backend/fusion.h"
#include "core/deferral.h"
#include "dispatch/operator.h"

// `normalization` describes `input`, which is laid out as the result, and `mean`.
bool defer_normalization(Tensor *result, Tensor *input, Tensor *mean, const Normalization *normalization);

// The arguments are those of PoolingKernels.max_backward.
bool defer_max_pool_backward(Tensor *result, Tensor *indices, Tensor *pooled, const Window *window);

// Takes any pointwise operation, and knows add, relu and relu_backward.
bool defer_pointwise(Formula formula, Tensor *result, Tensors inputs);

// Each returns what the kernel can read in place of a deferred tensor. Otherwise it fills the tensor, and returns NULL.
const FusedValues *fused_input_of_max_pool(Tensor *images);
const struct RowGenerator *fused_grad_of_batch_norm(Tensor *grad, const Tensor *input);

#endif
