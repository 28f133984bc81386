// All-gather and reduce-scatter, each of which is the other's gradient. Each rank has its own number of rows, and
// unless all know those numbers, a first call tells them.
#include <string.h>

#include "comm/job.h"
#include "comm/tensor_collective.h"
#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "distributed/collectives/collectives.h"
#include "ops/sparse/sparse.h"

// Returns each rank's `rows`, in the pool.
static Ints count_rows(Group *group, Signature signature, int64_t rows) {
  Request request = collective_without_data(group, signature.name);
  request.signature = signature;
  request.share = rows;
  request.shares = pool_allocate((size_t)group->size, sizeof(int64_t));
  collective_run(group, &request);
  return (Ints){request.shares, group->size};
}

static bool are_even(const Group *group, Ints lengths) {
  return ints_equal(lengths, (Ints){even_parts(group, total_rows(group, lengths), 1), group->size});
}

static Tensor *lengths_to_save(Ints lengths) {
  Tensor *kept = tensor_empty(INTS(lengths.count), DTYPE_INT64, DEVICE_CPU);
  memcpy(kept->data, lengths.at, (size_t)lengths.count * sizeof(int64_t));
  return kept;
}

enum { SAVED_LENGTHS = FIRST_FREE_SLOT };

static Ints saved_lengths(const Backward *back) {
  const Tensor *kept = saved(back, SAVED_LENGTHS);
  return (Ints){kept->data, (int)kept->numel};
}

// ---- All-gather ----

enum { INPUT, GROUP, NAME, MAY_RECORD, IS_ASYNC, LENGTHS, ORIGIN, SITE };

static Tensor *gather_forward(Call *call) {
  const Value *args = call->args;
  Group *group = job_group(args[GROUP].integer);
  Tensor *part = as_contiguous(args[INPUT].tensor);
  Signature signature = signature_of(args[NAME].text, part);
  signature.shape[0] = -1;
  Ints lengths = is_given(args[LENGTHS]) ? ints_of(args[LENGTHS]) : count_rows(group, signature, part->shape[0]);
  Tensor *all = empty_with_rows(part, total_rows(group, lengths)), *kept = lengths_to_save(lengths);
  REQUIRE(lengths.at[group->rank] == part->shape[0], "this rank has other rows than the list says");
  Request request = collective_all_gather(group, args[NAME].text, all, part, parts_of_rows(lengths, all));
  sign_as_gradient(&request, args[ORIGIN], args[SITE]);
  // A joined rank's rows have a gradient of zero, but no values.
  request.signature.has_even_parts = args[ORIGIN].integer != 0 && are_even(group, lengths);
  BackgroundWork work = {.source = part, .destination = all};
  run_recorded(call, group, &request, args[MAY_RECORD].integer, args[IS_ASYNC].integer ? &work : NULL);
  if (call->recording) {
    save(call, SAVED_LENGTHS, kept);
  }
  if (!is_given(args[LENGTHS])) {
    add_result(call, VALUE(lengths));
  }
  return all;
}

static void gather_backward(const Backward *back) {
  Origin origin = {back->args[GROUP].integer, back->args[NAME].text, saved_integer(back, SAVED_NUMBER)};
  Ints lengths = saved_lengths(back);
  give_item(back, INPUT, 0,
            OP(_scatter_collective, gradient_with_rows(back, total_rows(NULL, lengths)), origin.group, origin.name,
               REDUCE_OP_SUM, modes.grad_enabled, NO, lengths, origin.number, site_of_gradient(back, origin)));
}

OPERATOR(_gather_collective, INTERNAL,
         "Tensor input, Int group, Text name, Bool may_record, Bool async = false, Ints? lengths, Int origin = 0, "
         "Text? site",
         "All ranks' rows and, unless it is given, the number of each rank's.", .flags = OP_COLLECTIVE,
         .forward = gather_forward, .backward = gather_backward);

static Tensor *with_rows(Tensor *input) { return input->ndim == 0 ? OP(unsqueeze, input, 0) : input; }

Tensor *cat_over_ranks(Group *group, const char *name, Tensor *input) {
  return OP(_gather_collective, with_rows(input), recorded_id(group), name, modes.grad_enabled);
}

static Tensor *all_gather_composite(Call *call) {
  modes.subject = "all_gather";
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, _gather_collective, with_rows(call->args[0].tensor),
             recorded_id(job_group(call->args[1].integer)), "all_gather", modes.grad_enabled, call->args[2]);
  add_result(call, results[1]);
  return results[0].tensor;
}

OPERATOR(_all_gather, INTERNAL, "Tensor input, Int group = 0, Bool async = false",
         "All ranks' rows in one tensor, and the number of each rank's. A scalar is one row.",
         .composite = all_gather_composite);

// ---- Reduce-scatter ----

enum { SCATTER_OP = NAME + 1, SCATTER_MAY_RECORD, SCATTER_IS_ASYNC, SCATTER_LENGTHS, SCATTER_ORIGIN, SCATTER_SITE };

static Tensor *scatter_forward(Call *call) {
  const Value *args = call->args;
  Group *group = job_group(args[GROUP].integer);
  ReduceOp op = (ReduceOp)args[SCATTER_OP].integer;
  require_mean_is_real(args[INPUT].tensor, op);
  Tensor *whole = as_contiguous(args[INPUT].tensor);
  Ints lengths = is_given(args[SCATTER_LENGTHS]) ? ints_of(args[SCATTER_LENGTHS])
                                                 : (Ints){even_parts(group, whole->shape[0], 1), group->size};
  REQUIRE(total_rows(group, lengths) == whole->shape[0], "the parts do not add up to the input");
  Tensor *part = empty_with_rows(whole, lengths.at[group->rank]), *kept = lengths_to_save(lengths);
  Request request = collective_reduce_scatter(group, args[NAME].text, whole, part, parts_of_rows(lengths, whole), op);
  sign_as_gradient(&request, args[SCATTER_ORIGIN], args[SCATTER_SITE]);
  request.signature.has_even_parts = are_even(group, lengths);
  BackgroundWork work = {.source = whole, .destination = part};
  run_recorded(call, group, &request, args[SCATTER_MAY_RECORD].integer, args[SCATTER_IS_ASYNC].integer ? &work : NULL);
  if (call->recording) {
    save(call, SAVED_LENGTHS, kept);
  }
  return part;
}

static void scatter_backward(const Backward *back) {
  const Value *args = back->args;
  ReduceOp op = (ReduceOp)args[SCATTER_OP].integer;
  require_gradient_of(args[NAME].text, op);
  Origin origin = {args[GROUP].integer, args[NAME].text, saved_integer(back, SAVED_NUMBER)};
  Value site = site_of_gradient(back, origin);
  const Group *group = job_group(origin.group);
  Ints lengths = saved_lengths(back);
  Tensor *all = OP(_gather_collective, gradient_with_rows(back, lengths.at[group->rank]), origin.group, origin.name,
                   modes.grad_enabled, NO, lengths, origin.number, site);
  give_item(back, INPUT, 0, op == REDUCE_OP_MEAN ? OP(div, all, group->active_count) : all);
}

OPERATOR(_scatter_collective, INTERNAL,
         "Tensor input, Int group, Text name, Int op, Bool may_record, Bool async = false, Ints? lengths, "
         "Int origin = 0, Text? site",
         "This rank's rows of the combination of all ranks' tensors. Without lengths, the shares are even.",
         .flags = OP_COLLECTIVE, .forward = scatter_forward, .backward = scatter_backward);

static Tensor *reduce_scatter_composite(Call *call) {
  static const char *const names[] = {[REDUCE_OP_SUM] = "reduce_scatter(sum)",
                                      [REDUCE_OP_MEAN] = "reduce_scatter(mean)",
                                      [REDUCE_OP_MAX] = "reduce_scatter(max)",
                                      [REDUCE_OP_MIN] = "reduce_scatter(min)"};
  const Value *args = call->args;
  modes.subject = "reduce_scatter";
  REQUIRE(args[0].tensor->ndim > 0, "input is a scalar, which has no rows to share out; use all_reduce");
  return OP(_scatter_collective, args[0], recorded_id(job_group(args[2].integer)), names[args[1].integer],
            args[1].integer, modes.grad_enabled, args[3]);
}

OPERATOR(_reduce_scatter, INTERNAL, "Tensor input, {sum|mean|max|min} op = sum, Int group = 0, Bool async = false",
         "This rank's even share of the rows of the combination of all ranks' tensors.",
         .composite = reduce_scatter_composite);

// ---- Sparse ----

static Tensor *gathered_rows(Group *group, const char *name, Tensor *part, Ints lengths) {
  Tensor *all = empty_with_rows(part, total_rows(group, lengths));
  Request request = collective_all_gather(group, name, all, part, parts_of_rows(lengths, all));
  collective_run(group, &request);
  return all;
}

// Blank entries can be dropped only where that waits for no device.
static void compact(Tensor *sparse) {
  sparse_merge(sparse);
  if (sparse->device == DEVICE_CPU) {
    sparse_trim(sparse);
  }
}

Tensor *sparse_over_ranks(Group *group, const char *name, Tensor *sparse, ReduceOp op) {
  REQUIRE(op == REDUCE_OP_SUM || op == REDUCE_OP_MEAN,
          "a sparse tensor takes only \"sum\" or \"mean\"; call to_dense first");
  if (op == REDUCE_OP_MEAN) {
    require_real(sparse, "input");
  }
  compact(sparse);
  const SparseRows *own = sparse->sparse;
  Ints lengths = count_rows(group, signature_of(name, sparse), own->rows->numel);
  Tensor *rows = gathered_rows(group, name, own->rows, lengths);
  Tensor *result = tensor_sparse(shape_of(sparse), rows, gathered_rows(group, name, own->values, lengths));
  compact(result);
  if (op == REDUCE_OP_MEAN) {
    OP(div_, result->sparse->values, group->active_count);
  }
  return result;
}
