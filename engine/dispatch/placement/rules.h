// How split tensors pass through operators.
//
// A split tensor is one tensor whose positions along one dimension are spread over the ranks. Each rank holds its share
// as a tensor like any other, marked with a Split (core/tensor.h). An operator's rule aligns the arguments, runs the
// operator on the shares, and marks or all-reduces the results. So kernels and gradients know nothing of splits: the
// graph holds work on shares and collectives (distributed/split_gradients.c says what that means for gradients).
//
// A rule returns false, having changed nothing, where it does not apply. The arguments are then gathered and every rank
// computes the whole, as for an operator without a rule: always right, only slower. All ranks must decide alike, so a
// rule looks at whole sizes and never at the share's. Operators that a rule calls see shares.
#ifndef DDP_DISPATCH_PLACEMENT_RULES_H
#define DDP_DISPATCH_PLACEMENT_RULES_H

#include "dispatch/dims.h"
#include "dispatch/placement/shares.h"

// ---- The shared rules ----

// All tensor arguments broadcast against each other, element by element.
bool split_pointwise(Call *call);

// The result follows the first argument element by element. Other tensors lend only their dtype, or are scalars.
bool split_like_input(Call *call);

// It works along the dimensions of its first Dim or Dims argument, or along all if that is nil.
bool split_along_dims(Call *call);

// It works on each sample of (N, C, H, W).
bool split_images(Call *call);

// A composite that only calls other operators, and reads sizes through seen_by_script. They then take the whole.
bool split_decomposes(Call *call);

// It gives the right result on shares, with nothing to align or mark.
bool split_ignores(Call *call);

// ---- Parts of rules ----

// The first argument's rows are independent, unless it is split along one of the `mixed` dimensions. Other tensors are
// weights. The results are split as it is.
bool split_rows(Call *call, DimSet mixed);

// It reduces these dimensions of its first argument. Returns false if the split one is among them.
bool split_reduces_others(Call *call, DimSet reduced, bool keepdim);

static inline DimSet last_dims(const Tensor *tensor, int count) {
  return count >= tensor->ndim ? ~0U : ~0U << (tensor->ndim - count);
}

// Applies aligned_operand (shares.h) to the tensors of an argument, if it has any.
void align_argument(Call *call, int arg, Split split);

// The same for a tensor that does not broadcast. It ends up split, also if it was this rank's own share.
void align_samples(Call *call, int arg, Split split);

// Aligns arguments that broadcast against each other, and returns how their common shape is split. Without a
// partition if only tensors of size 1 are split, and then it has changed nothing.
Split align_broadcast(Call *call);

// Runs the operator on the aligned arguments. `split` becomes `call->split`.
void run_on_shares(Call *call, Split split);

// Marks one result, or all. The second returns true, to end a rule.
void mark_result(Call *call, int result, Split split);
bool mark_results(Call *call, Split split);

// Ends a rule with this one result.
bool give_result(Call *call, Tensor *result);

// A description of a tensor for code that serves both shares and, through split_decomposes, split tensors.
static inline Tensor seen_by_script(const Tensor *tensor) {
  return modes.placement == ON_WHOLE ? whole_description(tensor) : *tensor;
}

// The shape of that description, in memory of the pool's.
Ints seen_shape(const Tensor *tensor);

#endif
