#include "ops/reduce/split_reductions.h"

#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/reduce/arguments.h"

enum { INPUT, DIMS, KEEPDIM, DTYPE };

static DimSet reduced_dims(const Call *call) {
  Value dims = call->args[DIMS];
  int ndim = ARG(INPUT)->ndim;
  return dims.kind == DDP_INTEGER ? 1U << wrap_dim(dims.integer, ndim) : dim_set_or_all(dims, ndim);
}

static bool keeps_split(Call *call) {
  return split_reduces_others(call, reduced_dims(call), call->args[KEEPDIM].integer);
}

static int64_t whole_count(const Call *call) {
  Tensor whole = whole_description(ARG(INPUT));
  return reduced_count(shape_of(&whole), reduced_dims(call));
}

// ---- Sums ----

// In the arithmetic type, so that a narrow one is rounded once.
static Tensor *wide_total(const Call *call, DType dtype) {
  before_split_collective();
  Tensor *input = dtype < ARG(INPUT)->dtype ? OP(to, ARG(INPUT), dtype) : ARG(INPUT);
  const Operator *sum = call->op == OP_NAMED(nansum) ? call->op : OP_NAMED(sum);
  Tensor *partial =
      operator_call(sum, VALUES(input, call->args[DIMS], call->args[KEEPDIM], dtype_for_arithmetic(dtype)), NULL);
  return all_reduce_shares(partial, REDUCE_OP_SUM, ARG(INPUT)->split.partition);
}

bool split_sum(Call *call) {
  DType dtype = total_dtype(ARG(INPUT), call->args[DTYPE]);
  return keeps_split(call) || give_result(call, OP(to, wide_total(call, dtype), dtype));
}

bool split_mean(Call *call) {
  DType dtype = is_given(call->args[DTYPE]) ? (DType)call->args[DTYPE].integer : ARG(INPUT)->dtype;
  return keeps_split(call) || (dtype_is_real(dtype) &&
                               give_result(call, OP(to, OP(div, wide_total(call, dtype), whole_count(call)), dtype)));
}

static bool split_vote(Call *call, ReduceOp op) {
  if (keeps_split(call)) {
    return true;
  }
  before_split_collective();
  run_on_shares(call, ARG(INPUT)->split);
  return give_result(call, all_reduce_shares(call->results[0].tensor, op, call->split.partition));
}

bool split_any(Call *call) { return split_vote(call, REDUCE_OP_MAX); }
bool split_all(Call *call) { return split_vote(call, REDUCE_OP_MIN); }

// ---- Products ----

Tensor *product_over_ranks(Tensor *partial, const Partition *partition) {
  Tensor *all = joined_by_rank(OP(reshape, partial, INTS(1, partial->numel)), 0, partition);
  return OP(reshape, OP(prod, all, 0), shape_of(partial));
}

bool split_prod(Call *call) {
  if (keeps_split(call)) {
    return true;
  }
  before_split_collective();
  DType dtype = total_dtype(ARG(INPUT), call->args[DTYPE]);
  Tensor *input = dtype < ARG(INPUT)->dtype ? OP(to, ARG(INPUT), dtype) : ARG(INPUT);
  Tensor *partial = OP(prod, input, call->args[DIMS], call->args[KEEPDIM], dtype_for_arithmetic(dtype));
  return give_result(call, OP(to, product_over_ranks(partial, ARG(INPUT)->split.partition), dtype));
}

// ---- Extremes ----

Tensor *losing_value(DType dtype, bool largest) {
  if (dtype_is_real(dtype)) {
    return tensor_number(largest ? -INFINITY : INFINITY);
  }
  int64_t most = dtype == DTYPE_BOOL    ? 1
                 : dtype == DTYPE_UINT8 ? UINT8_MAX
                 : dtype == DTYPE_INT32 ? INT32_MAX
                                        : INT64_MAX;
  return tensor_integer(!largest ? most : dtype <= DTYPE_UINT8 ? 0 : -most - 1);
}

// Keeps the reduced dimensions, and has no gradient.
static Tensor *whole_extreme(Tensor *share, Value dims, bool largest, const Partition *partition) {
  Tensor *partial = NULL;
  if (partition->share > 0) {
    partial = largest ? OP(amax, OP(detach, share), dims, YES) : OP(amin, OP(detach, share), dims, YES);
  } else {
    int64_t sizes[MAX_DIMS];
    partial = tensor_empty(reduced_shape(shape_of(share), dim_set_or_all(dims, share->ndim), true, sizes), share->dtype,
                           share->device);
    run_copy(partial, losing_value(share->dtype, largest));
  }
  return all_reduce_shares(partial, largest ? REDUCE_OP_MAX : REDUCE_OP_MIN, partition);
}

static Tensor *winners(Tensor *share, Tensor *extreme) {
  return OP(logical_or, OP(eq, share, extreme), OP(isnan, share));
}

static Tensor *as_asked(const Call *call, Tensor *kept, DimSet reduced) {
  int64_t sizes[MAX_DIMS];
  return OP(reshape, kept, reduced_shape(shape_of(kept), reduced, call->args[KEEPDIM].integer, sizes));
}

static bool split_extreme(Call *call, bool largest) {
  if (keeps_split(call)) {
    return true;
  }
  if (whole_count(call) == 0) {
    return false;
  }
  before_split_collective();
  Tensor *share = ARG(INPUT);
  const Partition *partition = share->split.partition;
  Value dims = call->args[DIMS];
  Tensor *extreme = whole_extreme(share, dims, largest, partition);
  if (call->recording) {
    // Equal extremes share the gradient, as the elements of a mean do.
    Tensor *wins = winners(share, extreme);
    Tensor *ties = all_reduce_shares(OP(sum, wins, dims, YES), REDUCE_OP_SUM, partition);
    Tensor *total = all_reduce_shares(OP(sum, OP(where, wins, share, 0), dims, YES), REDUCE_OP_SUM, partition);
    extreme = OP(_with_gradient_of, extreme, OP(div, total, ties));
  }
  return give_result(call, as_asked(call, extreme, reduced_dims(call)));
}

bool split_amax(Call *call) { return split_extreme(call, true); }
bool split_amin(Call *call) { return split_extreme(call, false); }

// ---- Positions of extremes, along the split dimension ----

// The position of each row, shaped to broadcast against the share.
static Tensor *own_positions(const Tensor *share) {
  Split split = share->split;
  int64_t sizes[MAX_DIMS] = {split.partition->size, 1, 1, 1, 1, 1, 1, 1};
  Tensor *all = OP(arange, 1, split.partition->size, 1, DTYPE_INT64, share->device);
  return cut_share(OP(reshape, all, ((Ints){sizes, share->ndim - split.dim})), (Split){split.partition, 0});
}

static Tensor *first_winner(Tensor *share, bool largest, Tensor **extreme) {
  before_split_collective();
  Value dim = value_from_ints(INTS(share->split.dim));
  const Partition *partition = share->split.partition;
  *extreme = whole_extreme(share, dim, largest, partition);
  return whole_extreme(OP(where, winners(share, *extreme), own_positions(share), partition->size), dim, false,
                       partition);
}

static bool split_position(Call *call, bool largest) {
  if (keeps_split(call)) {
    return true;
  }
  Tensor *share = ARG(INPUT), *extreme = NULL;
  DimSet reduced = reduced_dims(call);
  if (whole_count(call) == 0) {
    return false;
  }
  if (!is_given(call->args[DIMS])) {
    modes.placement = ON_WHOLE;
    share = OP(flatten, share);
    modes.placement = IN_SPLIT_RULE;
  }
  int64_t sizes[MAX_DIMS];
  Ints shape = reduced_shape(shape_of(ARG(INPUT)), reduced, call->args[KEEPDIM].integer, sizes);
  return give_result(call, OP(reshape, first_winner(share, largest, &extreme), shape));
}

bool split_argmax(Call *call) { return split_position(call, true); }
bool split_argmin(Call *call) { return split_position(call, false); }

static bool split_best(Call *call, bool largest) {
  Tensor *share = ARG(INPUT), *extreme = NULL;
  Value given = call->args[DIMS];
  int dim = share->split.dim;
  bool is_along_split = given.kind == DDP_NUMBER && (given.number == dim + 1 || given.number == dim - share->ndim);
  if (!is_along_split || share->split.partition->size == 0) {
    return split_decomposes(call);
  }
  Tensor *positions = first_winner(share, largest, &extreme);
  if (call->recording) {
    Tensor *own = OP(sum, OP(where, OP(eq, own_positions(share), positions), share, 0), dim, YES);
    extreme = OP(_with_gradient_of, extreme, all_reduce_shares(own, REDUCE_OP_SUM, share->split.partition));
  }
  give_result(call, as_asked(call, extreme, 1U << dim));
  add_result(call, VALUE(as_asked(call, positions, 1U << dim)));
  return true;
}

bool split_max(Call *call) { return split_best(call, true); }
bool split_min(Call *call) { return split_best(call, false); }

// ---- Running sums ----

// For each place in this rank's share, the number of its run among all of the partition's, from 1.
static Tensor *runs_of_share(const Partition *partition) {
  Tensor *numbers = new_positions(partition->share);
  int64_t *next = numbers->data;
  for (int64_t i = 0; i < partition->repeats * partition->run_count; i++) {
    const PartitionRun *run = &partition->runs[i % partition->run_count];
    for (int64_t left = run->rank == partition->rank ? run->length : 0; left > 0; left--) {
      *next++ = i + 1;
    }
  }
  return numbers;
}

// Only each run's total travels. A rank adds those of the others' earlier runs to the running sums of its share.
bool split_cumsum(Call *call) {
  enum { SUM_DTYPE = 2 };
  if (split_along_dims(call)) {
    return true;
  }
  before_split_collective();
  Split split = ARG(INPUT)->split;
  DType dtype = total_dtype(ARG(INPUT), call->args[SUM_DTYPE]);
  Tensor *share = OP(to, OP(to, ARG(INPUT), dtype), dtype_is_real(dtype) ? dtype_for_arithmetic(dtype) : DTYPE_INT64);
  Tensor *runs = runs_of_share(split.partition);
  Form form = form_of(share);
  form.shape[split.dim] = split.partition->repeats * split.partition->run_count;
  Tensor *own = OP(index_add, new_zeros(form_shape(&form), form.dtype, form.device), split.dim, runs, share);
  Tensor *others = OP(index_copy, all_reduce_shares(own, REDUCE_OP_SUM, split.partition), split.dim, runs, 0);
  Tensor *before = OP(index_select, OP(cumsum, others, split.dim), split.dim, runs);
  return give_result(call, mark_split(OP(to, OP(add, OP(cumsum, share, split.dim), before), dtype), split));
}
