// Fuses pointwise operators, casts and the reductions after them, on a back end that has fusion kernels.
//
// They stay separate operators with the ordinary graph. But a large result is deferred (core/deferral.h): it holds an
// expression (expression.h), which the next operator may extend and views may look through. Any other use fills it:
//
//   fusion_program.h   turns the expressions that it needs into one program,
//   fusion_costs.h     chooses which other values that program stores too,
//   fusion_passes.h    runs it, unless
//   fusion_patterns.h  has a kernel for just those expressions.
//
// In each function `map` describes `inputs`, which has NULL for each number.
#ifndef DDP_DISPATCH_FUSION_H
#define DDP_DISPATCH_FUSION_H

#include "dispatch/expression.h"

// The device's fusion kernels, if a result of this size is to be deferred. Otherwise NULL.
const FusionKernels *fusion_for(Device device, int64_t numel);

// The same, if they also have the patterns for a result that is made from this tensor of shape (N, C, ...).
const FusionKernels *fusion_patterns_for(const Tensor *tensor, int64_t numel);

// While every result is read at once, deferring it would only cost time.
void fusion_suspend(bool suspends);

// The type in which a program gives what the map kernel gives in `arithmetic`; or DTYPE_INT64 if there is none.
DType fusion_arithmetic(Formula formula, DType arithmetic, Tensors inputs);

// Whether a deferred tensor that is about to be overwritten can take a formula of these inputs instead.
bool fusion_can_redefine(const Tensor *tensor, Tensors inputs);

// `result` is new and lacks memory, or can be redefined.
void fusion_defer_map(const Map *map, Tensor *result, Tensor *const *inputs);

// Writes to `output` at once, and works out the deferred inputs on the way.
void fusion_run_map(const Map *map, Tensor *output, Tensor *const *inputs);

// Whether the next two can do it. `output` has the input's dimensions, with size 1 where they are reduced.
bool fusion_can_reduce(Reduction reduction, const Tensor *input, DType dtype);
void fusion_reduce(Reduction reduction, Tensor *output, Tensor *input, double scale);

// `output` lacks memory. The sum waits for others over the same values, so that they share one pass.
void fusion_defer_sum(Tensor *output, Tensor *input);

// The gradient of max pooling for images of this size, as PoolingKernels.max_backward writes it. NULL unless deferred.
Tensor *fusion_defer_unpooling(Tensor *pooled, Tensor *indices, Ints size, const Window *window);

#endif
