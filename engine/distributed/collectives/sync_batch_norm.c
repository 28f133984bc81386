// Batch normalisation by the statistics of all ranks' samples: one collective forward, and one backward.
//
// Each rank lays its count, means and variances in its own row of a table of zeros, and the tables are summed. All
// then merge the rows in the same way, around the common mean, so nothing cancels.
#include "comm/job.h"
#include "comm/tensor_collective.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "distributed/collectives/collectives.h"
#include "ops/nn/batch_norm.h"

static const char *const NAME = "SyncBatchNorm";

enum { INPUT, MEAN, VARIANCE, WEIGHT, BIAS };

// ---- Normalising ----

enum { EPS = BIAS + 1, COUNT, GROUP, ORIGIN, SOME_INPUT_RECORDS };

static Tensor *normalize_forward(Call *call) {
  const Value *args = call->args;
  call->recording |= args[SOME_INPUT_RECORDS].integer != 0;
  for (int arg = INPUT; call->recording && arg <= WEIGHT; arg++) {
    save(call, arg, args[arg].tensor);
  }
  return OP_DEFERRING(_batch_norm, args[INPUT], args[MEAN], args[VARIANCE], args[WEIGHT], args[BIAS], NO, args[EPS]);
}

static Tensor *summed_over_ranks(const Backward *back, Tensor *own) {
  Origin origin = {back->args[GROUP].integer, NAME, back->args[ORIGIN].integer};
  return gradient_over_ranks(back, origin, own, REDUCE_OP_SUM);
}

static Tensor *saved_weight(const Backward *back) { return is_given(back->args[WEIGHT]) ? saved(back, WEIGHT) : NULL; }

static void fused_backward(const Backward *back, Tensor *grad, Tensor *input) {
  Moments moments = {saved(back, MEAN), saved(back, VARIANCE)};
  ChannelGradient gradient = channel_gradient(grad, input, moments, saved_weight(back), back->args[EPS].number);
  Tensor *sums = tensor_empty(INTS(2, input->shape[1]), moments.mean->dtype, input->device);
  Tensor *weight_grad = OP(select, sums, 0, 0), *bias_grad = OP(select, sums, 0, 1);
  channel_gradient_sums(&gradient, weight_grad, bias_grad);
  GIVE(back, WEIGHT, weight_grad);
  GIVE(back, BIAS, bias_grad);
  if (back->args[SOME_INPUT_RECORDS].integer) {
    make_room(input, 1);
    sums = summed_over_ranks(back, sums);
    GIVE(back, INPUT,
         channel_gradient_of_input(&gradient, OP(select, sums, 0, 0), OP(select, sums, 0, 1),
                                   back->args[COUNT].integer));
  }
}

static Tensor *channel_sums(Tensor *values) {
  int64_t dims[MAX_DIMS] = {0, 2, 3, 4, 5, 6, 7};
  return OP(sum, values, ((Ints){dims, values->ndim - 1}));
}

// Without create_graph it makes the same collective as the fused form, so each rank may take either.
static void differentiable_backward(const Backward *back, Tensor *grad, Tensor *input) {
  bool exchanges = back->args[SOME_INPUT_RECORDS].integer;
  bool needs_history = exchanges && modes.grad_enabled;
  double share = 1.0 / (double)(back->args[COUNT].integer > 0 ? back->args[COUNT].integer : 1);
  Tensor *mean = saved(back, MEAN), *variance = saved(back, VARIANCE), *weight = saved_weight(back);
  input = OP(to, input, mean->dtype);
  grad = OP(to, grad, mean->dtype);
  if (needs_history) {
    mean = OP(mul, summed_over_ranks(back, channel_sums(input)), share);
  }
  Tensor *centered = OP(sub, input, over_channels(mean, input));
  if (needs_history) {
    variance = OP(mul, summed_over_ranks(back, channel_sums(OP(mul, centered, centered))), share);
  }
  Tensor *gain = OP(rsqrt, OP(add, variance, back->args[EPS]));
  Tensor *normal = OP(mul, centered, over_channels(gain, input));
  Tensor *weight_grad = channel_sums(OP(mul, grad, normal)), *bias_grad = channel_sums(grad);
  GIVE(back, WEIGHT, weight_grad);
  GIVE(back, BIAS, bias_grad);
  if (exchanges) {
    Tensor *means = OP(mul, summed_over_ranks(back, OP(stack, (TENSORS(weight_grad, bias_grad)), 0)), share);
    Tensor *along = OP(mul, normal, over_channels(OP(select, means, 0, 0), input));
    Tensor *rest = OP(sub, OP(sub, grad, over_channels(OP(select, means, 0, 1), input)), along);
    GIVE(back, INPUT, OP(mul, rest, over_channels(weight ? OP(mul, gain, weight) : gain, input)));
  }
}

static void normalize_backward(const Backward *back) {
  Tensor *input = saved(back, INPUT);
  Tensor *grad = back->grad ? back->grad : new_zeros(shape_of(input), input->dtype, input->device);
  if (!modes.grad_enabled && input->numel > 0 && backend_for(input->device)->batch_norm) {
    fused_backward(back, grad, input);
  } else {
    differentiable_backward(back, grad, input);
  }
}

OPERATOR(_sync_batch_norm_apply, INTERNAL,
         "Tensor input, Tensor mean, Tensor variance, Tensor? weight, Tensor? bias, Number eps, Int count, Int group, "
         "Int origin, Bool some_input_records",
         "Normalises each channel with the statistics of the group's `count` values, which collective `origin` found.",
         .flags = OP_COLLECTIVE | OP_TAKES_DEFERRED_GRAD, .forward = normalize_forward, .backward = normalize_backward);

// ---- Measuring ----

enum { TRAINING = BIAS + 1, MOMENTUM, USERS_EPS, USERS_GROUP };

typedef struct Table {
  Tensor *all, *counts, *means, *variances; // One row for each rank.
} Table;

static Table table_with_own_row(const Group *group, Tensor *input) {
  int64_t channels = input->shape[1];
  Table table = {.all =
                     new_zeros(INTS(group->size, 2 * channels + 1), dtype_for_arithmetic(input->dtype), input->device)};
  table.means = OP(narrow, table.all, 1, 0, channels);
  table.variances = OP(narrow, table.all, 1, channels, channels);
  table.counts = OP(narrow, table.all, 1, 2 * channels, 1);
  if (input->numel > 0) {
    Moments own = channel_moments(input);
    run_copy(OP(select, table.means, 0, group->rank), own.mean);
    run_copy(OP(select, table.variances, 0, group->rank), own.variance);
    run_fill(OP(select, table.counts, 0, group->rank), (double)values_in_channel(input));
  }
  return table;
}

static Moments merged(const Table *table, int64_t count) {
  if (count == 0) {
    // Any finite statistics give the parameters their gradients of 0.
    Tensor *ones = OP(ones_like, OP(select, table->means, 0, 0));
    return (Moments){ones, ones};
  }
  Tensor *weights = OP(div, table->counts, count);
  Tensor *mean = OP(sum, OP(mul, table->means, weights), 0), *offsets = OP(sub, table->means, mean);
  return (Moments){mean, OP(sum, OP(mul, OP(add, OP(mul, offsets, offsets), table->variances), weights), 0)};
}

static Tensor *sync_batch_norm_composite(Call *call) {
  const Value *args = call->args;
  Tensor *input = args[INPUT].tensor;
  Group *group = job_group(args[USERS_GROUP].integer);
  modes.subject = is_in_split_rule() ? modes.subject : NAME;
  batch_norm_check(args);
  REQUIRE(input->shape[1] > 0, "input %s has no channels", ints_text(shape_of(input)));
  if (group->size == 1 || !args[TRAINING].integer || (input->sources == FROM_WHOLE_BATCH && !is_split(input))) {
    add_result(call, VALUE(values_in_channel(input)));
    return OP_DEFERRING(batch_norm, input, args[MEAN], args[VARIANCE], args[WEIGHT], args[BIAS], args[TRAINING],
                        args[MOMENTUM], args[USERS_EPS]);
  }
  Table table = table_with_own_row(group, input);
  Request request = collective_on_tensor(group, NAME, table.all, REDUCE_OP_SUM);
  request.signature = signature_of(NAME, OP(select, table.means, 0, 0));
  request.share = values_in_channel(input);
  request.records = wants_grad(call, INPUT);
  make_room(input, tensor_is_contiguous(input) || tensor_is_channels_last(input) ? 1 : 2);
  uint64_t number = collective_run(group, &request);

  int64_t count = request.total_share;
  Moments moments = merged(&table, count);
  Tensor *output =
      OP_DEFERRING(_sync_batch_norm_apply, input, moments.mean, moments.variance, args[WEIGHT], args[BIAS],
                   args[USERS_EPS], count, group->id, number, (bool)(request.records && modes.grad_enabled));
  if (is_given(args[MEAN]) && count > 1) {
    batch_norm_update_running(args, moments, count);
  }
  add_result(call, VALUE(count));
  return output;
}

// On the world it is batch_norm. On a smaller group it takes that group's shares.
static bool split_sync_batch_norm(Call *call) {
  if (call->args[TRAINING].integer) {
    before_split_collective();
  }
  if (split_rows(call, 1U << 1)) {
    return true;
  }
  call->args[USERS_GROUP].integer = DDP_GROUP_OF_ONE; // What is gathered is whole already.
  return false;
}

OPERATOR(_sync_batch_norm, INTERNAL, BATCH_NORM_SIGNATURE ", Int group = 0",
         "As batch_norm, over the samples of all ranks. Also returns how many values each channel had.",
         .composite = sync_batch_norm_composite, .split = split_sync_batch_norm);
