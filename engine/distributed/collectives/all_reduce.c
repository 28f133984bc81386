// Collectives that combine tensors element by element.
//
// An operator that runs out of memory is called again, so each allocates all it needs before it sends.
#include "distributed/collectives/collectives.h"

#include "comm/job.h"
#include "comm/tensor_collective.h"
#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"

int64_t recorded_id(const Group *group) { return group->size > 1 ? group->id : DDP_GROUP_OF_ONE; }

Tensor *of_whole_batch(const Group *group, Tensor *result) {
  if (result->node && group->size > 1 && modes.grad_enabled) {
    result->node->is_whole_batch = true;
  }
  return result;
}

void make_room(const Tensor *model, int count) {
  size_t mark = pool_mark();
  for (int i = 0; i < count; i++) {
    tensor_empty_like(model, model->dtype);
  }
  pool_drain(mark);
}

void run_recorded(Call *call, Group *group, Request *request, bool may_record, BackgroundWork *async_work) {
  request->records = call->recording;
  if (async_work && group->size > 1) {
    async_work->number = call->recording ? tensor_integer(0) : NULL;
    save(call, SAVED_NUMBER, async_work->number);
    background_start(group, request, async_work);
    return;
  }
  int64_t number = (int64_t)collective_run(group, request);
  call->recording |= request->records && may_record;
  if (call->recording) {
    save(call, SAVED_NUMBER, tensor_integer(number));
  }
}

Value site_of_gradient(const Backward *back, Origin origin) {
  const char *site = back->step->node->site;
  REQUIRE(
      origin.group == DDP_GROUP_OF_ONE || !job_is_solo(),
      "inside dist.solo it reaches %s%s%s, which needs the other ranks; detach that result, or compute it inside too",
      origin.name, site ? " at " : "", site ? site : "");
  return site ? VALUE(site) : NIL;
}

void sign_as_gradient(Request *request, Value origin, Value site) {
  request->signature.origin = (uint64_t)origin.integer;
  request->site = is_given(site) ? site.text : request->site;
}

// ---- The primitive, as a new tensor and in place ----

enum { INPUT, GROUP, NAME, REDUCE_OP, MAY_RECORD, IS_ASYNC, ROOT, SHARE, ORIGIN, SITE };

#define COMBINE_SIGNATURE \
  "Tensor input, Int group, Text name, Int op, Bool may_record, Bool async = false, Int root = 0, " \
  "Int share = 0, Int origin = 0, Text? site"

static Tensor *combine_forward(Call *call) {
  const Value *args = call->args;
  Group *group = job_group(args[GROUP].integer);
  ReduceOp op = (ReduceOp)args[REDUCE_OP].integer;
  Tensor *input = args[INPUT].tensor;
  require_mean_is_real(input, op);
  bool is_in_place = call->op->flags & OP_IN_PLACE;
  Tensor *flat = input;
  if (!is_in_place || !tensor_is_contiguous(input)) {
    flat = tensor_empty(shape_of(input), input->dtype, input->device);
    run_copy(flat, input);
  }
  Request request = collective_on_tensor(group, args[NAME].text, flat, op);
  if (op == REDUCE_OP_BROADCAST) {
    collective_set_root(group, &request, args[ROOT].integer);
  }
  request.share = args[SHARE].integer;
  sign_as_gradient(&request, args[ORIGIN], args[SITE]);
  BackgroundWork work = {
      .destination = flat, .result = is_in_place && flat != input ? input : NULL, .deliver = run_copy};
  run_recorded(call, group, &request, args[MAY_RECORD].integer, args[IS_ASYNC].integer ? &work : NULL);
  if (work.result && !args[IS_ASYNC].integer) {
    run_copy(input, flat);
  }
  if (is_in_place) {
    return input;
  }
  add_result(call, VALUE(request.total_share));
  return flat;
}

Tensor *gradient_over_ranks(const Backward *back, Origin origin, Tensor *grad, ReduceOp op) {
  return OP(_reduce_collective, grad, origin.group, origin.name, op, modes.grad_enabled, NO, 0, 0, origin.number,
            site_of_gradient(back, origin));
}

// A rank that has no gradient still takes part.
static Tensor *own_gradient(const Backward *back) {
  const Form *form = item_form(back, 0, 0);
  return back->grad ? back->grad : new_zeros(form_shape(form), form->dtype, form->device);
}

static void combine_backward(const Backward *back) {
  const Value *args = back->args;
  ReduceOp op = (ReduceOp)args[REDUCE_OP].integer;
  require_gradient_of(args[NAME].text, op);
  Origin origin = {args[GROUP].integer, args[NAME].text, saved_integer(back, SAVED_NUMBER)};
  Tensor *total =
      gradient_over_ranks(back, origin, own_gradient(back), op == REDUCE_OP_MEAN ? REDUCE_OP_MEAN : REDUCE_OP_SUM);
  if (op == REDUCE_OP_BROADCAST) {
    const Group *group = job_group(origin.group);
    int64_t root = args[ROOT].integer == ROOT_FIRST_ACTIVE ? group->first_active : args[ROOT].integer;
    // The other ranks' zeros keep their history, so that a second derivative reaches this collective on every rank.
    total = OP(where, tensor_boolean(root == group->rank), total, 0);
  }
  give_item(back, INPUT, 0, total);
}

OPERATOR(
    _reduce_collective, INTERNAL, COMBINE_SIGNATURE,
    "Combines a tensor over the ranks, and adds up their shares. A gradient gives its forward call's number and line.",
    .flags = OP_COLLECTIVE, .forward = combine_forward, .backward = combine_backward);

OPERATOR(_reduce_collective_, INTERNAL, COMBINE_SIGNATURE, "Combines a tensor over the ranks, in place.",
         .flags = OP_IN_PLACE | OP_COLLECTIVE, .forward = combine_forward, .backward = combine_backward);

Tensor *sum_over_ranks(Group *group, const char *name, Tensor *input, int64_t *count) {
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, _reduce_collective, input, recorded_id(group), name, REDUCE_OP_SUM, modes.grad_enabled, NO, 0,
             count ? *count : 0);
  if (count) {
    *count = results[1].integer;
  }
  return results[0].tensor;
}

// ---- What users call ----

static Tensor *all_reduce_composite(Call *call) {
  static const char *const names[] = {[REDUCE_OP_SUM] = "all_reduce(sum)",
                                      [REDUCE_OP_MEAN] = "all_reduce(mean)",
                                      [REDUCE_OP_MAX] = "all_reduce(max)",
                                      [REDUCE_OP_MIN] = "all_reduce(min)"};
  modes.subject = "all_reduce";
  Tensor *input = call->args[0].tensor;
  ReduceOp op = (ReduceOp)call->args[1].integer;
  Group *group = job_group(call->args[2].integer);
  if (input->sparse) {
    Tensor *total = sparse_over_ranks(group, pool_format("sparse %s", names[op]), input, op);
    tensor_begin_change(input);
    tensor_set_entries(input, total->sparse->rows, total->sparse->values);
    return input;
  }
  return of_whole_batch(
      group, OP(_reduce_collective_, input, recorded_id(group), names[op], op, modes.grad_enabled, call->args[3]));
}

OPERATOR(_all_reduce, INTERNAL, "Tensor input, {sum|mean|max|min} op = sum, Int group = 0, Bool async = false",
         "Combines a tensor over the ranks, element by element and in place.", .flags = OP_IN_PLACE | OP_SPARSE,
         .composite = all_reduce_composite);

static Tensor *broadcast_composite(Call *call) {
  modes.subject = "broadcast";
  const Value *args = call->args;
  Group *group = job_group(args[2].integer);
  return of_whole_batch(group, OP(_reduce_collective_, args[0], recorded_id(group), "broadcast", REDUCE_OP_BROADCAST,
                                  modes.grad_enabled, args[3], args[1]));
}

OPERATOR(_broadcast, INTERNAL, "Tensor input, Int root = 0, Int group = 0, Bool async = false",
         "Gives every rank the root's values, in place.", .flags = OP_IN_PLACE, .composite = broadcast_composite);

// ---- Means of losses and gradients ----

enum { SAVED_SCALE = FIRST_FREE_SLOT };

static void add_up_sums_and_counts(Call *call, Tensor *totals) {
  Group *group = job_group(call->args[2].integer);
  const char *name = call->args[4].integer ? modes.subject : "global_mean";
  Request request = collective_on_tensor(group, name, totals, REDUCE_OP_SUM);
  request.signature = signature_of(name, call->args[0].tensor);
  run_recorded(call, group, &request, call->args[3].integer, NULL);
}

// Six kernels on single numbers would take a twentieth of a small model's step.
static Tensor *mean_by_counts_on_host(Call *call) {
  Tensor *own_sum = call->args[0].tensor;
  Tensor *totals = tensor_empty(INTS(2), DTYPE_FLOAT64, DEVICE_CPU);
  Tensor *mean = tensor_empty(NO_INTS, own_sum->dtype, DEVICE_CPU);
  Tensor *scale = tensor_empty(NO_INTS, own_sum->dtype, DEVICE_CPU);
  double *sum = totals->data, *count = sum + 1;
  *sum = read_number(own_sum);
  *count = read_number(call->args[1].tensor);
  add_up_sums_and_counts(call, totals);
  double results[] = {*count != 0 || call->args[4].integer ? *sum / *count : 0, *count != 0 ? 1 / *count : 0};
  Tensor *targets[] = {mean, scale};
  for (int i = 0; i < 2; i++) {
    if (own_sum->dtype == DTYPE_FLOAT32) {
      *(float *)targets[i]->data = (float)results[i];
    } else {
      *(double *)targets[i]->data = results[i];
    }
  }
  if (call->recording) {
    save(call, SAVED_SCALE, scale);
  }
  return mean;
}

static Tensor *mean_by_counts_forward(Call *call) {
  Tensor *own_sum = call->args[0].tensor;
  if (own_sum->device == DEVICE_CPU && own_sum->dtype == dtype_for_arithmetic(own_sum->dtype)) {
    return mean_by_counts_on_host(call);
  }
  Tensor *totals = tensor_empty(INTS(2), DTYPE_FLOAT64, own_sum->device);
  Tensor *sum = tensor_window(totals, NO_INTS, NO_INTS, 0);
  Tensor *count = tensor_window(totals, NO_INTS, NO_INTS, 1);
  Tensor *mean = tensor_empty(NO_INTS, own_sum->dtype, own_sum->device);
  Tensor *scale = tensor_empty(NO_INTS, dtype_for_arithmetic(own_sum->dtype), own_sum->device);
  Tensor *zero = tensor_number(0);
  Tensor *one = tensor_number(1);
  run_map(FORMULA_copy, DTYPE_FLOAT64, sum, TENSORS(own_sum));
  run_map(FORMULA_copy, DTYPE_FLOAT64, count, TENSORS(call->args[1].tensor));
  add_up_sums_and_counts(call, totals);
  run_map(FORMULA_div, DTYPE_FLOAT64, sum, TENSORS(sum, count));
  run_map(FORMULA_where, DTYPE_FLOAT64, mean, TENSORS(count, sum, call->args[4].integer ? sum : zero));
  if (call->recording) {
    run_map(FORMULA_div, DTYPE_FLOAT64, sum, TENSORS(one, count));
    run_map(FORMULA_where, DTYPE_FLOAT64, scale, TENSORS(count, sum, zero));
    save(call, SAVED_SCALE, scale);
  }
  return mean;
}

static void mean_by_counts_backward(const Backward *back) {
  Origin origin = {back->args[2].integer, back->args[4].integer ? node_label(back->step->node) : "global_mean",
                   saved_integer(back, SAVED_NUMBER)};
  Tensor *scale = saved(back, SAVED_SCALE);
  give_item(back, 0, 0, OP(mul, gradient_over_ranks(back, origin, own_gradient(back), REDUCE_OP_SUM), scale));
}

OPERATOR(_mean_by_counts, INTERNAL,
         "Tensor sum, Operand count, Int group, Bool may_record, Bool is_nan_of_none = false", "See global_mean.",
         .flags = OP_COLLECTIVE | OP_HOST_SCALARS, .forward = mean_by_counts_forward,
         .backward = mean_by_counts_backward);

static Tensor *global_mean_composite(Call *call) {
  const Value *args = call->args;
  require_real(args[0].tensor, "sum");
  require_ndim(args[0].tensor, 0, "sum");
  require_ndim(args[1].tensor, 0, "count");
  REQUIRE(!wants_grad(call, 1), "count cannot carry a gradient; detach it");
  Group *group = job_group(args[2].integer);
  return of_whole_batch(group, OP(_mean_by_counts, args[0], args[1], recorded_id(group), modes.grad_enabled));
}

OPERATOR(_global_mean, INTERNAL, "Tensor sum, Operand count, Int group = 0",
         "All ranks' sums over all ranks' counts, or 0 where the counts add up to 0.", .flags = OP_HOST_SCALARS,
         .composite = global_mean_composite);

static Tensor *averaged_gradient_forward(Call *call) { return tensor_alias(call->args[1].tensor); }

static void averaged_gradient_backward(const Backward *back) {
  Origin origin = {back->args[3].integer, "a parameter's mean gradient", back->args[2].integer};
  give_item(back, 0, 0, gradient_over_ranks(back, origin, own_gradient(back), REDUCE_OP_MEAN));
}

OPERATOR(_averaged_gradient, INTERNAL, "Tensor own, Tensor mean, Int origin, Int group = 0",
         "Returns `mean`, which collective `origin` made of each rank's `own`, with the history of that mean.",
         .flags = OP_COLLECTIVE, .forward = averaged_gradient_forward, .backward = averaged_gradient_backward);
