// Collectives on tensors.
//
// Backward differentiates the sum of all ranks' losses, so the gradient of a sum over ranks is again a sum over
// ranks. That sum is signed with the number of its forward call, so it can only meet its own counterparts.
//
// An operator that runs out of memory is called again, so each allocates all it needs before it sends.
#include "comm/collective.h"
#include "comm/job.h"
#include "ops/support.h"

static const char *const ALL_REDUCE_NAMES[] = {
    [COMBINE_SUM] = "all_reduce(sum)",
    [COMBINE_MEAN] = "all_reduce(mean)",
    [COMBINE_MAX] = "all_reduce(max)",
    [COMBINE_MIN] = "all_reduce(min)",
};

enum { SAVED_NUMBER, SAVED_SCALE };

static void save_number(Call *call, uint64_t number) {
  if (call->recording) {
    save(call, SAVED_NUMBER, tensor_integer((int64_t)number));
  }
}

// The gradient of the first result, combined over the ranks. A rank that has none still takes part.
static Tensor *gradient_over_ranks(const Backward *back, const char *name, Combination combination) {
  const Form *form = item_form(back, 0, 0);
  Tensor *grad = back->grad ? back->grad : new_zeros(form_shape(form), form->dtype, form->device);
  const char *site = back->step->node->site;
  return OP(combine_gradient, grad, name, combination == COMBINE_MEAN, (int64_t)read_number(saved(back, SAVED_NUMBER)),
            site ? VALUE(site) : NIL);
}

static Tensor *combine_gradient_forward(Call *call) {
  Tensor *grad = call->args[0].tensor;
  Tensor *result = tensor_empty(shape_of(grad), grad->dtype, grad->device);
  run_copy(result, grad);
  Combination combination = call->args[2].integer ? COMBINE_MEAN : COMBINE_SUM;
  Request request = collective_on_tensor(job_world(), call->args[1].text, result, combination);
  request.signature.origin = (uint64_t)call->args[3].integer;
  request.site = is_given(call->args[4]) ? call->args[4].text : request.site;
  save_number(call, collective_run(job_world(), &request));
  return result;
}

static void combine_gradient_backward(const Backward *back) {
  Combination combination = back->args[2].integer ? COMBINE_MEAN : COMBINE_SUM;
  give_item(back, 0, 0, gradient_over_ranks(back, "a collective's gradient", combination));
}

OPERATOR(combine_gradient, INTERNAL, "Tensor grad, Text name, Bool mean, Int origin, Text? site",
         "The sum or mean over ranks of a gradient of the collective with this name, number and script line.",
         .flags = OP_COLLECTIVE, .forward = combine_gradient_forward, .backward = combine_gradient_backward);

// Runs `request`, which was made for `flat`, and leaves the result in the first argument.
static Tensor *run_in_place(Call *call, Request *request, Tensor *flat) {
  Tensor *input = call->args[0].tensor;
  save_number(call, collective_run(job_world(), request));
  if (flat != input) {
    run_copy(input, flat);
  }
  return input;
}

static Tensor *all_reduce_forward(Call *call) {
  Combination combination = (Combination)call->args[1].integer;
  Tensor *flat = as_contiguous(call->args[0].tensor);
  REQUIRE(combination != COMBINE_MEAN || dtype_is_real(flat->dtype),
          "the mean needs a floating-point tensor, not %s; convert it, or take the sum", dtype_name(flat->dtype));
  Request request = collective_on_tensor(job_world(), ALL_REDUCE_NAMES[combination], flat, combination);
  return run_in_place(call, &request, flat);
}

static void all_reduce_backward(const Backward *back) {
  Combination combination = (Combination)back->args[1].integer;
  REQUIRE(combination == COMBINE_SUM || combination == COMBINE_MEAN, "%s has no gradient; detach the tensor before it",
          ALL_REDUCE_NAMES[combination]);
  give_item(back, 0, 0, gradient_over_ranks(back, ALL_REDUCE_NAMES[combination], combination));
}

OPERATOR(all_reduce, INTERNAL, "Tensor input, {sum|mean|max|min} op = sum",
         "Combines a tensor over all ranks, element by element and in place.", .flags = OP_IN_PLACE | OP_COLLECTIVE,
         .forward = all_reduce_forward, .backward = all_reduce_backward);

static Tensor *broadcast_forward(Call *call) {
  Tensor *flat = as_contiguous(call->args[0].tensor);
  Request request = collective_on_tensor(job_world(), "broadcast", flat, COMBINE_ROOT);
  collective_set_root(job_world(), &request, call->args[1].integer);
  return run_in_place(call, &request, flat);
}

static void broadcast_backward(const Backward *back) {
  Tensor *total = gradient_over_ranks(back, "broadcast", COMBINE_SUM);
  // The other ranks' zeros keep their history, so that a second derivative reaches this collective on every rank.
  Tensor *is_root = tensor_boolean(back->args[1].integer == job_world()->rank);
  give_item(back, 0, 0, OP(where, is_root, total, 0));
}

OPERATOR(broadcast, INTERNAL, "Tensor input, Int root = 0", "Gives every rank the root's values, in place.",
         .flags = OP_IN_PLACE | OP_COLLECTIVE, .forward = broadcast_forward, .backward = broadcast_backward);

static Tensor *global_mean_forward(Call *call) {
  Tensor *own_sum = call->args[0].tensor;
  require_real(own_sum, "sum");
  require_ndim(own_sum, 0, "sum");
  require_ndim(call->args[1].tensor, 0, "count");
  REQUIRE(!wants_grad(call, 1), "count cannot carry a gradient; detach it");

  Tensor *totals = tensor_empty(INTS(2), DTYPE_FLOAT64, own_sum->device);
  Tensor *sum = tensor_window(totals, NO_INTS, NO_INTS, 0);
  Tensor *count = tensor_window(totals, NO_INTS, NO_INTS, 1);
  Tensor *mean = tensor_empty(NO_INTS, own_sum->dtype, own_sum->device);
  Tensor *scale = tensor_empty(NO_INTS, dtype_for_arithmetic(own_sum->dtype), own_sum->device);
  Tensor *zero = tensor_number(0);
  Tensor *one = tensor_number(1);
  run_map(FORMULA_copy, DTYPE_FLOAT64, sum, TENSORS(own_sum));
  run_map(FORMULA_copy, DTYPE_FLOAT64, count, TENSORS(call->args[1].tensor));

  Request request = collective_on_tensor(job_world(), "global_mean", totals, COMBINE_SUM);
  request.signature = signature_of("global_mean", own_sum);
  save_number(call, collective_run(job_world(), &request));

  run_map(FORMULA_div, DTYPE_FLOAT64, sum, TENSORS(sum, count));
  run_map(FORMULA_where, DTYPE_FLOAT64, mean, TENSORS(count, sum, zero));
  if (call->recording) {
    run_map(FORMULA_div, DTYPE_FLOAT64, sum, TENSORS(one, count));
    run_map(FORMULA_where, DTYPE_FLOAT64, scale, TENSORS(count, sum, zero));
    save(call, SAVED_SCALE, scale);
  }
  return mean;
}

static void global_mean_backward(const Backward *back) {
  Tensor *scale = saved(back, SAVED_SCALE);
  give_item(back, 0, 0, OP(mul, gradient_over_ranks(back, "global_mean", COMBINE_SUM), scale));
}

OPERATOR(global_mean, INTERNAL, "Tensor sum, Operand count",
         "All ranks' sums over all ranks' counts, or 0 where the counts add up to 0.",
         .flags = OP_COLLECTIVE | OP_HOST_SCALARS, .forward = global_mean_forward, .backward = global_mean_backward);

static Tensor *averaged_gradient_forward(Call *call) {
  save_number(call, (uint64_t)call->args[2].integer);
  return tensor_alias(call->args[1].tensor);
}

static void averaged_gradient_backward(const Backward *back) {
  give_item(back, 0, 0, gradient_over_ranks(back, "a parameter's mean gradient", COMBINE_MEAN));
}

OPERATOR(averaged_gradient, INTERNAL, "Tensor own, Tensor mean, Int origin",
         "Returns `mean`, which collective `origin` made of each rank's `own`, with the history of that mean.",
         .flags = OP_COLLECTIVE, .forward = averaged_gradient_forward, .backward = averaged_gradient_backward);
