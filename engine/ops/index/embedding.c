// Looking up rows of a table by id, and one-hot codes. Ids count from 1.
#include "ops/index/embedding.h"

#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/sparse/sparse.h"

static Tensor *along_rows(Tensor *ids, int64_t width) {
  return tensor_window(ids, INTS(ids->numel, width), INTS(ids->stride[0], 0), 0);
}

static Tensor *rows_at(Tensor *table, Tensor *ids) { return OP(_gather, table, 0, along_rows(ids, table->shape[1])); }

// ---- The lookup. Its ids are checked, contiguous and int64; `padding` is an id, or 0 for none. ----

enum { LOOKUP_WEIGHT, LOOKUP_IDS, LOOKUP_PADDING, LOOKUP_BY_FREQUENCY, LOOKUP_SPARSE };

static Tensor *flat(Tensor *ids) { return tensor_window(ids, INTS(ids->numel), INTS(1), 0); }

static Tensor *embedding_forward(Call *call) {
  Tensor *weight = call->args[LOOKUP_WEIGHT].tensor, *ids = call->args[LOOKUP_IDS].tensor;
  Form form = form_of(ids);
  form.shape[form.ndim++] = weight->shape[1];
  save(call, 0, ids);
  return tensor_over(rows_at(weight, flat(ids))->storage, 0, form_shape(&form), weight->dtype);
}

static Tensor *uses_of_rows(Tensor *ids, int64_t row_count) {
  Tensor *counts = new_zeros(INTS(row_count), DTYPE_INT64, ids->device);
  write_rows(counts, ids, OP(ones_like, ids), true);
  return counts;
}

// `grad` is that of the rows that were looked up.
static void give_table_gradient(const Backward *back, Tensor *grad) {
  Ints shape = input_shape(back, LOOKUP_WEIGHT);
  Tensor *ids = flat(saved(back, 0));
  grad = OP(reshape, grad, INTS(ids->numel, shape.at[1]));
  if (back->args[LOOKUP_BY_FREQUENCY].integer) {
    grad = OP(div, grad, OP(unsqueeze, read_rows(uses_of_rows(ids, shape.at[0]), ids), 1));
  }
  Tensor *is_padding = back->args[LOOKUP_PADDING].integer ? OP(eq, ids, back->args[LOOKUP_PADDING]) : NULL;
  if (modes.grad_enabled) {
    grad = is_padding ? OP(masked_fill, grad, OP(unsqueeze, is_padding, 1), 0) : grad;
    Tensor *zeros = broadcast_window(new_zeros(NO_INTS, grad->dtype, grad->device), shape);
    GIVE(back, LOOKUP_WEIGHT, OP(_scatter, zeros, 0, along_rows(ids, shape.at[1]), grad, YES));
    return;
  }
  Tensor *rows = is_padding ? OP(masked_fill, ids, is_padding, 0) : ids;
  if (back->args[LOOKUP_SPARSE].integer) {
    GIVE(back, LOOKUP_WEIGHT, tensor_sparse(shape, is_padding ? rows : OP(clone, ids), OP(_contiguous, grad)));
  } else {
    GIVE(back, LOOKUP_WEIGHT, sparse_to_dense(tensor_sparse(shape, rows, as_contiguous(grad))));
  }
}

static void embedding_backward(const Backward *back) { give_table_gradient(back, back->grad); }

OPERATOR(_embedding, INTERNAL, "Tensor weight, Tensor ids, Int padding, Bool by_frequency, Bool sparse",
         "The rows of a table, unchecked.", .forward = embedding_forward, .backward = embedding_backward);

OPERATOR(_sparse_embedding, INTERNAL, "Tensor weight, Tensor ids, Int padding, Bool by_frequency, Bool sparse",
         "The same, under a name that tells the reducer of a sparse gradient before it is made.",
         .forward = embedding_forward, .backward = embedding_backward);

// ---- The lookup and the sums of its bags in one kernel. `starts` are checked positions in the flattened ids. ----

enum { LOOKUP_STARTS = LOOKUP_SPARSE + 1 };

static Tensor *bag_sums_forward(Call *call) {
  Tensor *weight = ARG(LOOKUP_WEIGHT), *ids = flat(ARG(LOOKUP_IDS)), *starts = ARG(LOOKUP_STARTS);
  Tensor *sums = tensor_empty(INTS(starts->numel, weight->shape[1]), weight->dtype, call->device);
  backend_for(call->device)
      ->sum_bags(&sums->array, &weight->array, &ids->array, &starts->array, call->args[LOOKUP_PADDING].integer);
  save(call, 0, ARG(LOOKUP_IDS));
  save(call, 1, starts);
  return sums;
}

static void bag_sums_backward(const Backward *back) {
  give_table_gradient(back, OP(index_select, back->grad, 0, bags_from_starts(saved(back, 1), saved(back, 0)->numel)));
}

OPERATOR(_bag_sums, INTERNAL, "Tensor weight, Tensor ids, Int padding, Bool by_frequency, Bool sparse, Tensor starts",
         "The sums of bags of a table's rows, unchecked.", .forward = bag_sums_forward, .backward = bag_sums_backward);

Tensor *bags_from_starts(Tensor *starts, int64_t count) {
  Tensor *opened = OP(index_add, new_zeros(INTS(count + 1), DTYPE_INT64, starts->device), 0, starts, 1);
  return OP(cumsum, OP(narrow, opened, 0, 0, count), 0);
}

// ---- What users call ----

enum { INPUT, WEIGHT, PADDING_IDX, MAX_NORM, NORM_TYPE, SCALE_GRAD_BY_FREQ, SPARSE };

// Shortens the rows in use, in the table itself. An id that repeats writes the same row each time.
static void limit_norms(Tensor *weight, Tensor *ids, double max_norm, double norm_type) {
  Tensor *rows = rows_at(tensor_alias(weight), ids);
  Tensor *norms = OP(norm, rows, norm_type, 1, YES);
  Tensor *limited = OP(where, OP(gt, norms, max_norm), OP(mul, rows, OP(div, max_norm, OP(add, norms, 1e-7))), rows);
  tensor_begin_change(weight);
  write_rows(weight, ids, limited, false);
}

static Tensor *embedding_composite(Call *call) {
  const Value *args = call->args;
  Tensor *weight = args[WEIGHT].tensor;
  require_ndim(weight, 2, "weight");
  REQUIRE(args[INPUT].tensor->ndim < MAX_DIMS, "input has %d dimensions, so the result would have too many", MAX_DIMS);
  REQUIRE(!args[SPARSE].integer || !args[SCALE_GRAD_BY_FREQ].integer, "scale_grad_by_freq needs sparse = false");
  int64_t count = weight->shape[0], padding = 0;
  if (is_given(args[PADDING_IDX])) {
    int64_t given = args[PADDING_IDX].integer;
    REQUIRE(given >= -count && given < count, "padding_idx is %" PRId64 ", but weight has %" PRId64 " rows",
            given < 0 ? given : given + 1, count);
    padding = (given < 0 ? given + count : given) + 1;
  }
  Tensor *ids = as_contiguous(checked_indices(args[INPUT].tensor, (IndexRange){.limit = count}, "input", "ids"));
  if (is_given(args[MAX_NORM]) && ids->numel && weight->numel) {
    require_real(weight, "weight");
    REQUIRE(args[MAX_NORM].number >= 0, "max_norm must be at least 0, not %g", args[MAX_NORM].number);
    limit_norms(weight, flat(ids), args[MAX_NORM].number, args[NORM_TYPE].number);
  }
  return args[SPARSE].integer ? OP(_sparse_embedding, weight, ids, padding, NO, YES)
                              : OP(_embedding, weight, ids, padding, args[SCALE_GRAD_BY_FREQ], NO);
}

// max_norm and scale_grad_by_freq depend on the ids of the whole batch, so the ranks add up how often they use each.
static bool split_embedding(Call *call) {
  Value *args = call->args, max_norm = args[MAX_NORM];
  Tensor *ids = ARG(INPUT), *weight = ARG(WEIGHT);
  bool by_frequency = args[SCALE_GRAD_BY_FREQ].integer && !args[SPARSE].integer;
  if (!is_split(ids) || is_split(weight) || weight->ndim != 2 || !(max_norm.number >= 0)) {
    return false;
  }
  if (!is_given(max_norm) && !by_frequency) {
    return split_rows(call, 0);
  }
  before_split_collective();
  require_real(weight, "weight");
  Tensor *own = as_contiguous(checked_indices(ids, (IndexRange){.limit = weight->shape[0]}, "input", "ids"));
  Tensor *uses = all_reduce_shares(uses_of_rows(flat(own), weight->shape[0]), REDUCE_OP_SUM, ids->split.partition);
  if (is_given(max_norm) && weight->numel) {
    Tensor *ids_or_blanks = OP(mul, OP(arange, 1, uses->numel, 1, DTYPE_INT64, uses->device), OP(gt, uses, 0));
    limit_norms(weight, ids_or_blanks, max_norm.number, args[NORM_TYPE].number);
  }
  args[MAX_NORM] = NIL;
  args[SCALE_GRAD_BY_FREQ].integer &= !by_frequency;
  run_on_shares(call, ids->split);
  if (by_frequency) {
    Tensor *rows = call->results[0].tensor, *counts = OP(embedding, own, OP(unsqueeze, uses, 1));
    give_result(call, OP(_with_gradient_of, OP(detach, rows), OP(div, rows, counts)));
  }
  return mark_results(call, ids->split);
}

OPERATOR(embedding, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor weight, Dim? padding_idx, Number? max_norm, Number norm_type = 2, "
         "Bool scale_grad_by_freq = false, Bool sparse = false",
         "The rows of weight that the ids in input name, from 1. With sparse, the gradient holds only those rows.",
         .composite = embedding_composite, .split = split_embedding);

static Tensor *one_hot_composite(Call *call) {
  Tensor *labels = call->args[0].tensor;
  int64_t classes = call->args[1].integer;
  require_dtype(labels, DTYPE_INT64, "input");
  REQUIRE(classes == -1 || classes > 0, "num_classes must be at least 1, or -1 for the largest label, not %" PRId64,
          classes);
  if (classes == -1) {
    REQUIRE(labels->numel, "input is empty, so num_classes must be given");
    classes = *(const int64_t *)on_device(OP(clamp, OP(amax, labels), 1), DEVICE_CPU)->data;
  }
  labels = checked_indices(labels, (IndexRange){.limit = classes}, "input", "classes");
  Tensor *all = OP(arange, 1, classes, 1, DTYPE_INT64, labels->device);
  return OP(long, OP(eq, OP(unsqueeze, labels, -1), all));
}

static bool split_one_hot(Call *call) {
  if (call->args[1].integer == -1 && ARG(0)->dtype == DTYPE_INT64) {
    modes.placement = ON_WHOLE;
    call->args[1].integer = (int64_t)read_number(OP(clamp, OP(amax, ARG(0)), 1));
    modes.placement = IN_SPLIT_RULE;
  }
  return split_rows(call, 0);
}

OPERATOR(one_hot, DDP_AS_FUNCTIONAL, "Tensor input, Int num_classes = -1",
         "Adds a last dimension that is 1 at each label, from 1, and 0 elsewhere.", .composite = one_hot_composite,
         .split = split_one_hot);
