// Dropout of whole channels, and the alpha dropout that goes with selu. All draw through `dropout`.
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/nn/selu.h"

enum { INPUT, PROBABILITY, TRAINING, IN_PLACE };

typedef struct Dropout {
  int axes; // The dimensions of a channel: 0 to drop elements, or ALL_AFTER_CHANNELS.
  bool is_alpha;
} Dropout;

enum { ALL_AFTER_CHANNELS = -1 };

// How many leading dimensions get draws of their own. As in PyTorch, dropout2d takes three dimensions for (N, C, L).
static int drawn_dims(const Call *call) {
  int axes = ((const Dropout *)call->op->data)->axes, ndim = ARG(INPUT)->ndim;
  if (axes == 0) {
    return ndim;
  }
  int least = axes == ALL_AFTER_CHANNELS ? 2 : axes + 1, most = axes == ALL_AFTER_CHANNELS ? MAX_DIMS : axes + 2;
  REQUIRE(ndim >= least && ndim <= most, "input must have from %d to %d dimensions, but has shape %s", least, most,
          ints_text(shape_of(ARG(INPUT))));
  return axes == ALL_AFTER_CHANNELS || axes == 2 ? 2 : ndim - axes;
}

// Dropped values become the limit of selu. All are then scaled and shifted to keep a mean of 0 and a variance of 1.
static Tensor *alpha_dropped(Tensor *input, Tensor *factors, double p) {
  double limit = -SELU_ALPHA * SELU_SCALE, scale = p < 1 ? 1 / sqrt((limit * limit * p + 1) * (1 - p)) : 0;
  return OP(mul, OP(sub, OP(where, OP(gt, factors, 0), input, limit), limit * p), scale);
}

static Tensor *dropout_composite(Call *call) {
  Tensor *input = ARG(INPUT);
  double p = call->args[PROBABILITY].number;
  int drawn = drawn_dims(call);
  REQUIRE(p >= 0 && p <= 1, "p must be between 0 and 1, not %g", p);
  if (!call->args[TRAINING].integer || p == 0) {
    return input;
  }
  require_real(input, "input");
  int64_t shape[MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) {
    shape[d] = d < drawn ? input->shape[d] : 1;
  }
  Tensor *ones = broadcast_window(OP(ones, NO_INTS, input->dtype, input->device), (Ints){shape, input->ndim});
  Tensor *factors = OP(dropout, mark_split(ones, call->split), p);
  Tensor *result =
      ((const Dropout *)call->op->data)->is_alpha ? alpha_dropped(input, factors, p) : OP(mul, input, factors);
  return call->args[IN_PLACE].integer ? OP(copy_, input, result) : result;
}

static bool split_dropout(Call *call) { return split_rows(call, ~0U << drawn_dims(call)); }

#define DROPOUT_OPERATOR(id, training, help, ...) \
  OPERATOR(id, DDP_AS_FUNCTIONAL, "Tensor input, Number p = 0.5, Bool training = " #training ", Bool inplace = false", \
           help, .composite = dropout_composite, .data = &(const Dropout){__VA_ARGS__}, .split = split_dropout)

DROPOUT_OPERATOR(dropout1d, true, "dropout of whole channels of signals (N, C, L).", .axes = 1);
DROPOUT_OPERATOR(dropout2d, true, "dropout of whole channels of images (N, C, H, W).", .axes = 2);
DROPOUT_OPERATOR(dropout3d, true, "dropout of whole channels of volumes (N, C, D, H, W).", .axes = 3);
DROPOUT_OPERATOR(alpha_dropout, false, "The dropout for selu, which keeps a mean of 0 and a variance of 1.",
                 .is_alpha = true);
DROPOUT_OPERATOR(feature_alpha_dropout, false, "alpha_dropout of whole channels of (N, C, ...).",
                 .axes = ALL_AFTER_CHANNELS, .is_alpha = true);
