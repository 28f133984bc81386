// Collectives that gather rows, of which each rank has its own number. A first call tells those numbers.
#include "comm/job.h"
#include "comm/tensor_collective.h"
#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "distributed/collectives/collectives.h"
#include "ops/sparse/sparse.h"

// Returns all ranks' `rows` added up, and leaves each rank's in `lengths`, which may be NULL.
static int64_t count_rows(Group *group, Signature signature, int64_t rows, int64_t *lengths) {
  Request request = collective_on_host(group, signature.name, NULL, 0, DTYPE_UINT8, REDUCE_OP_BITWISE_OR);
  request.signature = signature;
  request.share = rows;
  request.shares = lengths;
  collective_run(group, &request);
  return request.total_share;
}

// The second call, for a contiguous part. It fills the tensor that it leaves in `all`.
static Request gather_request(Group *group, const char *name, Tensor *part, int64_t total_rows, Tensor **all) {
  int64_t sizes[MAX_DIMS];
  *all = tensor_empty(resized_shape(shape_of(part), 0, total_rows, sizes), part->dtype, part->device);
  Request request = collective_on_tensor(group, name, *all, REDUCE_OP_GATHER);
  collective_set_part(group, &request, part->data, part->numel);
  if (group->size == 1) {
    run_copy(*all, part);
  }
  return request;
}

// ---- Dense ----

enum { INPUT, GROUP, NAME, MAY_RECORD, IS_ASYNC };
enum { SAVED_START = FIRST_FREE_SLOT, SAVED_TOTAL };

static Tensor *gather_forward(Call *call) {
  const Value *args = call->args;
  Group *group = job_group(args[GROUP].integer);
  Tensor *part = as_contiguous(args[INPUT].tensor), *all = NULL;
  Signature signature = signature_of(args[NAME].text, part);
  signature.shape[0] = -1;
  int64_t *lengths = pool_allocate((size_t)group->size, sizeof(int64_t));
  int64_t total = count_rows(group, signature, part->shape[0], lengths), start = 0;
  Request request = gather_request(group, args[NAME].text, part, total, &all);
  BackgroundWork work = {.source = part, .destination = all};
  run_recorded(call, group, &request, args[MAY_RECORD].integer, args[IS_ASYNC].integer ? &work : NULL);
  for (int rank = 0; rank < group->rank; rank++) {
    start += lengths[rank];
  }
  if (call->recording) {
    save(call, SAVED_START, tensor_integer(start));
    save(call, SAVED_TOTAL, tensor_integer(total));
  }
  add_result(call, VALUE(((Ints){lengths, group->size})));
  return all;
}

static void gather_backward(const Backward *back) {
  const Form *form = item_form(back, INPUT, 0);
  int64_t sizes[MAX_DIMS];
  Ints shape = resized_shape(form_shape(form), 0, saved_integer(back, SAVED_TOTAL), sizes);
  Origin origin = {back->args[GROUP].integer, back->args[NAME].text, saved_integer(back, SAVED_NUMBER)};
  Tensor *own = back->grad ? back->grad : new_zeros(shape, form->dtype, form->device);
  Tensor *total = gradient_over_ranks(back, origin, own, REDUCE_OP_SUM);
  GIVE(back, INPUT, OP(narrow, total, 0, form->shape[0] > 0 ? saved_integer(back, SAVED_START) : 0, form->shape[0]));
}

OPERATOR(_gather_collective, INTERNAL, "Tensor input, Int group, Text name, Bool may_record, Bool async = false",
         "All ranks' rows, and the number of each rank's.", .flags = OP_COLLECTIVE, .forward = gather_forward,
         .backward = gather_backward);

static Tensor *with_rows(Tensor *input) { return input->ndim == 0 ? OP(unsqueeze, input, 0) : input; }

Tensor *cat_over_ranks(Group *group, const char *name, Tensor *input) {
  return OP(_gather_collective, with_rows(input), recorded_id(group), name, modes.grad_enabled);
}

static Tensor *all_gather_composite(Call *call) {
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, _gather_collective, with_rows(call->args[0].tensor),
             recorded_id(job_group(call->args[1].integer)), "all_gather", modes.grad_enabled, call->args[2]);
  add_result(call, results[1]);
  return results[0].tensor;
}

OPERATOR(_all_gather, INTERNAL, "Tensor input, Int group = 0, Bool async = false",
         "All ranks' rows in one tensor, and the number of each rank's. A scalar is one row.",
         .composite = all_gather_composite);

// ---- Sparse ----

static Tensor *gathered_rows(Group *group, const char *name, Tensor *part, int64_t total_rows) {
  Tensor *all = NULL;
  Request request = gather_request(group, name, part, total_rows, &all);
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
  int64_t total = count_rows(group, signature_of(name, sparse), own->rows->numel, NULL);
  Tensor *rows = gathered_rows(group, name, own->rows, total);
  Tensor *result = tensor_sparse(shape_of(sparse), rows, gathered_rows(group, name, own->values, total));
  compact(result);
  if (op == REDUCE_OP_MEAN) {
    OP(div_, result->sparse->values, group->active_count);
  }
  return result;
}
