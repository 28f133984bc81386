// How batch norm, a residual sum, relu and max pooling share their passes over memory on the CPU.
//
// They stay separate operators with the ordinary graph. But a result is deferred (core/deferral.h) with a recipe
// (backend/cpu/fusion.h), which the next operator extends or reads in place of the values:
//
//   forward   normalize_channels starts one, plus and relu extend it, and window_maxima reads it.
//   backward  follow_taps starts one, relu_slope extends it, and the gradient of normalize_channels reads it.
//
// Any other use fills the tensor, in one pass. The functions that defer are given a new result, and return false,
// having done nothing, if no recipe describes it.
#ifndef DDP_DISPATCH_FUSION_H
#define DDP_DISPATCH_FUSION_H

#include "backend/cpu/fusion.h"
#include "core/deferral.h"
#include "dispatch/operator.h"

// As OP, but the result may be deferred: the caller only hands it on.
#define OP_DEFERRING(id, ...) (operator_call_deferring(&op_##id, VALUES(__VA_ARGS__)))

Tensor *operator_call_deferring(const Operator *op, const Value *args, int count);

// `normalization` describes `input`, which is laid out as the result, and `mean`.
bool defer_normalization(Tensor *result, Tensor *input, Tensor *mean, const Normalization *normalization);

// The arguments are those of PoolingKernels.unpick.
bool defer_unpicking(Tensor *result, Tensor *taps, Tensor *pooled, const Window *window);

// Takes any pointwise operation, and knows add, relu and relu_slope.
bool defer_pointwise(Formula formula, Tensor *result, Tensors inputs);

// Each returns the recipe of a tensor that the pass can read as it is. Otherwise it fills the tensor, and returns NULL.
const Recipe *recipe_for_maxima(Tensor *images);
const Recipe *recipe_for_normalization_gradient(Tensor *grad, const Tensor *input);

#endif
