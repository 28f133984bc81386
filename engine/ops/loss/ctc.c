// The loss of connectionist temporal classification. kernels/ctc.h explains its states.
#include "backend/ctc.h"

#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/loss/reduction.h"

// ---- The recursion ----

enum { EMISSIONS, SKIPS, LENGTHS };

static Tensor *shifted(Tensor *states, int64_t by, double filler) {
  int64_t count = states->shape[1];
  return OP(narrow, OP(pad, states, INTS(by, 0), "constant", filler), 1, 0, count);
}

static Tensor *paths_reference(Call *call) {
  Tensor *skips = ARG(SKIPS), *lengths = OP(unsqueeze, ARG(LENGTHS), 1);
  Tensor *paths = shifted(OP(full_like, skips, CTC_IMPOSSIBLE), 1, 0);
  Value frames[DDP_MAX_RESULTS];
  OP_RESULTS(frames, unbind, ARG(EMISSIONS), 0);
  for (int frame = 0; frame < frames[0].count; frame++) {
    Tensor *is_heard = OP(gt, lengths, frame);
    Tensor *skipping = OP(add, shifted(paths, 2, CTC_IMPOSSIBLE), skips);
    Tensor *arrivals = OP(logsumexp, OP(stack, TENSORS(paths, shifted(paths, 1, CTC_IMPOSSIBLE), skipping), 0), 0);
    Tensor *next = OP(clamp, OP(add, arrivals, OP(where, is_heard, frames[0].tensors[frame], 0)), CTC_IMPOSSIBLE);
    paths = OP(where, is_heard, next, paths);
  }
  return paths;
}

static bool paths_are_fused(const Call *call) { return backend_for(call->device)->ctc && ARG(EMISSIONS)->numel; }

static Ctc ctc_of(Tensor *emissions, Tensor *skips, Tensor *lengths, Tensor *arrivals, Tensor *totals) {
  return (Ctc){&as_contiguous(emissions)->array, &as_contiguous(skips)->array, &as_contiguous(lengths)->array,
               &arrivals->array, &as_contiguous(totals)->array};
}

static Tensor *paths_forward(Call *call) {
  Tensor *emissions = ARG(EMISSIONS), *arrivals = tensor_empty(shape_of(emissions), emissions->dtype, call->device);
  Tensor *totals = tensor_empty(shape_of(ARG(SKIPS)), emissions->dtype, call->device);
  Ctc ctc = ctc_of(emissions, ARG(SKIPS), ARG(LENGTHS), arrivals, totals);
  backend_for(call->device)->ctc->forward(&ctc);
  save(call, 0, arrivals);
  return totals;
}

static void paths_backward(const Backward *back) {
  Tensor *arrivals = saved(back, 0), *gradient = tensor_empty_like(arrivals, arrivals->dtype);
  Ctc ctc = ctc_of(saved_arg(back, EMISSIONS), saved_arg(back, SKIPS), saved_arg(back, LENGTHS), arrivals, back->grad);
  backend_for(gradient->device)->ctc->backward(&gradient->array, &ctc);
  GIVE(back, EMISSIONS, gradient);
}

OPERATOR(_ctc_paths, INTERNAL, "Tensor emissions, Tensor skips, Tensor lengths",
         "The log-probability of the paths that end in each state.", .composite = paths_reference,
         .forward = paths_forward, .backward = paths_backward, .is_fused = paths_are_fused);

// ---- The losses of a batch with padded targets ----

enum { LOG_PROBS, TARGETS, INPUT_LENGTHS, TARGET_LENGTHS, BLANK, REDUCTION, ZERO_INFINITY };

// A bad length raises, on a GPU later. Until then the kernels get one that they can use.
static Tensor *checked_lengths(Tensor *lengths, int64_t most, const char *things, const char *complaint) {
  Tensor *bounded = OP(clamp, lengths, 0, most);
  OP(_require_all, OP(eq, lengths, bounded), things, complaint);
  return bounded;
}

// The label of each state, as (N, 2 * S + 1). All after a sample's own are blanks.
static Tensor *state_labels(Tensor *targets, Tensor *lengths, int64_t blank, int64_t classes) {
  int64_t samples = targets->shape[0], longest = targets->shape[1];
  Tensor *places = OP(cumsum, OP(ones, INTS(longest), DTYPE_INT64, targets->device), 0);
  Tensor *is_label = OP(le, places, OP(unsqueeze, lengths, 1));
  Tensor *labels =
      checked_indices(OP(where, is_label, targets, blank), (IndexRange){.limit = classes}, "targets", "classes");
  OP(_require_all, OP(ne, is_label, OP(eq, labels, blank)), "target",
     "is the blank; classes count from 1, and so does blank");
  Tensor *pairs = OP(pad, OP(unsqueeze, labels, 2), INTS(1, 0), "constant", blank);
  return OP(pad, OP(reshape, pairs, INTS(samples, 2 * longest)), INTS(0, 1), "constant", blank);
}

static Tensor *sample_losses_composite(Call *call) {
  Tensor *log_probs = OP(to, ARG(LOG_PROBS), dtype_for_arithmetic(ARG(LOG_PROBS)->dtype));
  const int64_t *shape = log_probs->shape;
  Tensor *frames =
      checked_lengths(ARG(INPUT_LENGTHS), shape[0], "input length", "is negative, or more than log_probs has");
  Tensor *counts = checked_lengths(ARG(TARGET_LENGTHS), ARG(TARGETS)->shape[1], "target length",
                                   "is negative, or more than targets has");
  Tensor *labels = state_labels(ARG(TARGETS), counts, call->args[BLANK].integer + 1, shape[2]);
  // Neither a blank nor the second of two equal labels may be reached by a skip.
  Tensor *may_skip = OP(ne, labels, shifted(labels, 2, 0));
  Tensor *skips = OP(mul, OP(to, OP(logical_not, may_skip), log_probs->dtype), CTC_IMPOSSIBLE);
  Tensor *emissions = OP(gather, log_probs, 2, OP(expand, labels, INTS(shape[0], shape[1], labels->shape[1])));
  Tensor *paths = OP(pad, OP(_ctc_paths, emissions, skips, frames), INTS(1, 0), "constant", CTC_IMPOSSIBLE);
  // A path ends in the last label or in the blank after it.
  Tensor *ends = OP(add, OP(arange, 1, 2, 1, DTYPE_INT64, call->device), OP(unsqueeze, counts, 1), 2);
  Tensor *likelihood = OP(logsumexp, OP(gather, paths, 1, ends), 1);
  return OP(where, OP(lt, likelihood, CTC_IMPOSSIBLE / 2), call->args[BLANK + 1].integer ? 0 : INFINITY,
            OP(neg, likelihood));
}

static bool split_samples(Call *call) {
  Partition *partition = NULL;
  for (int arg = TARGET_LENGTHS; arg >= LOG_PROBS; arg--) {
    partition = is_split(ARG(arg)) && ARG(arg)->split.dim == (arg == LOG_PROBS) ? ARG(arg)->split.partition : partition;
  }
  if (!partition) {
    return false;
  }
  for (int arg = LOG_PROBS; arg <= TARGET_LENGTHS; arg++) {
    align_samples(call, arg, (Split){partition, arg == LOG_PROBS});
  }
  run_on_shares(call, (Split){partition, 0});
  return mark_results(call, call->split);
}

OPERATOR(_ctc_losses, INTERNAL,
         "Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, Dim blank, Bool zero_infinity",
         "ctc_loss of each sample, for arguments of fitting shapes.", .composite = sample_losses_composite,
         .split = split_samples);

// ---- What users call ----

static Tensor *ids_on(Tensor *ids, Device device) { return OP(to, ids, DTYPE_INT64, device_name(device)); }

// From a list or a tensor, on any device.
static Tensor *lengths_of(Value given, int64_t samples, Device device, const char *argument) {
  Tensor *lengths = given.kind == DDP_TENSOR ? given.tensor : NULL;
  if (given.kind == DDP_INTEGERS) {
    lengths = new_positions(given.count);
    for (int i = 0; i < given.count; i++) {
      ((int64_t *)lengths->data)[i] = given.integers[i];
    }
  }
  REQUIRE(lengths && (lengths->dtype == DTYPE_INT64 || lengths->dtype == DTYPE_INT32),
          "%s must be a list of integers, or an int64 tensor", argument);
  REQUIRE(lengths->ndim <= 1 && seen_by_script(lengths).numel == samples,
          "%s must hold one length for each of the %" PRId64 " samples, but has shape %s", argument, samples,
          ints_text(seen_shape(lengths)));
  return ids_on(OP(reshape, lengths, INTS(samples)), device);
}

// Targets that follow each other in one list, as rows. Their width depends on the lengths, so those are read.
static Tensor *padded_targets(Tensor *targets, Tensor *lengths) {
  int64_t count = seen_shape(targets).at[0], total = (int64_t)read_number(OP(sum, lengths));
  REQUIRE(total == count, "targets holds %" PRId64 " labels, but target_lengths add up to %" PRId64, count, total);
  int64_t longest = count ? (int64_t)fmin(read_number(OP(amax, lengths)), (double)count) : 0;
  Tensor *before = OP(unsqueeze, OP(sub, OP(cumsum, lengths, 0), lengths), 1);
  Tensor *places = OP(add, before, OP(cumsum, OP(ones, INTS(longest), DTYPE_INT64, targets->device), 0));
  return OP(squeeze, OP(embedding, OP(clamp, places, 1, count), OP(unsqueeze, targets, 1)), 2);
}

static Tensor *ctc_loss_composite(Call *call) {
  const Value *args = call->args;
  Tensor *log_probs = ARG(LOG_PROBS), *targets = ARG(TARGETS);
  bool is_batch = log_probs->ndim == 3;
  require_real(log_probs, "log_probs");
  REQUIRE(is_batch || log_probs->ndim == 2, "log_probs must have shape (T, N, C) or (T, C), not %s",
          ints_text(seen_shape(log_probs)));
  REQUIRE(targets->dtype == DTYPE_INT64 || targets->dtype == DTYPE_INT32,
          "targets must be int64, not %s; convert it with :long()", tensor_text(targets));
  log_probs = is_batch ? log_probs : OP(unsqueeze, log_probs, 1);
  targets = ids_on(is_batch ? targets : OP(unsqueeze, targets, 0), log_probs->device);
  int64_t samples = seen_shape(log_probs).at[1], classes = seen_shape(log_probs).at[2];
  REQUIRE(args[BLANK].integer >= 0 && args[BLANK].integer < classes, "blank must be a class from 1 to %" PRId64,
          classes);
  REQUIRE(targets->ndim == 1 ? is_batch : targets->ndim == 2 && seen_shape(targets).at[0] == samples,
          "targets must have a row for each of the %" PRId64 " samples, or be one list, but has shape %s", samples,
          ints_text(seen_shape(ARG(TARGETS))));
  Tensor *frames = lengths_of(args[INPUT_LENGTHS], samples, log_probs->device, "input_lengths");
  Tensor *counts = lengths_of(args[TARGET_LENGTHS], samples, log_probs->device, "target_lengths");
  targets = targets->ndim == 1 ? padded_targets(targets, counts) : targets;
  Tensor *losses = OP(_ctc_losses, log_probs, targets, frames, counts, args[BLANK], args[ZERO_INFINITY]);
  if (args[REDUCTION].integer == MEAN || args[REDUCTION].integer == GLOBAL_MEAN) {
    losses = OP(div, losses, OP(clamp, counts, 1));
  }
  return reduced_loss(is_batch ? losses : OP(squeeze, losses, 0), args[REDUCTION], log_probs->dtype);
}

OPERATOR(ctc_loss, DDP_AS_FUNCTIONAL,
         "Tensor log_probs, Tensor targets, Any input_lengths, Any target_lengths, Dim blank = 1, " LOSS_REDUCTION
         ", Bool zero_infinity = false",
         "The negative log-likelihood of label sequences over all alignments with log_probs (T, N, C). The mean first "
         "divides each by its target length.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_ANY_DEVICES, .composite = ctc_loss_composite, .split = split_decomposes);
