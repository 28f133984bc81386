// Graphs of expressions that a back end has kernels for: batch norm, a residual sum, relu and max pooling.
//
//   forward   _batch_norm defers the formula `normalize`. With add and relu after it, one kernel fills the result, and
//             _max_pool2d reads relu(normalize) without filling it.
//   backward  _max_pool2d_backward defers an unpooling. The gradient of _batch_norm reads it, also through the
//             relu_backward of that activation.
//
// Anything else that uses them is an ordinary program.
#ifndef DDP_DISPATCH_FUSION_PATTERNS_H
#define DDP_DISPATCH_FUSION_PATTERNS_H

#include "dispatch/expression.h"

// Returns false, having done nothing, unless the expression is such a pattern.
bool fill_by_pattern(Expression *expression);

// Each returns what the kernel can read in place of a deferred tensor, which the pool owns. Otherwise it fills the
// tensor, and returns NULL.
const FusedValues *fused_input_of_max_pool(Tensor *images);
const struct RowGenerator *fused_grad_of_batch_norm(Tensor *grad, const Tensor *input);

// An expression of the kind EXPRESSION_UNPOOLING. Its sources are the pooled gradient and the indices.
typedef struct Unpooling {
  Expression expression;
  Array images, pooled, indices; // Their addresses are not kept up.
  Window window;
} Unpooling;

#endif
