// Losses that ask for a margin between scores or distances. They compute in at least float32.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/loss/reduction.h"

static Tensor *widened(Tensor *tensor, DType dtype) { return OP(to, tensor, dtype_for_arithmetic(dtype)); }

static Tensor *hinge(Tensor *values) { return OP(clamp, values, 0); }

// Broadcasting (N) against (N, 1) would compare every sample with every other.
static void require_same_ndim(const Call *call, const char *arguments) {
  REQUIRE(ARG(0)->ndim == ARG(1)->ndim && ARG(1)->ndim == ARG(2)->ndim,
          "%s must have equally many dimensions, but have shapes %s, %s and %s", arguments,
          ints_text(seen_shape(ARG(0))), ints_text(seen_shape(ARG(1))), ints_text(seen_shape(ARG(2))));
}

static Tensor *margin_ranking_composite(Call *call) {
  DType dtype = loss_dtype(TENSORS(ARG(0), ARG(1), ARG(2)));
  require_same_ndim(call, "input1, input2 and target");
  Tensor *lead = OP(mul, OP(sub, widened(ARG(0), dtype), widened(ARG(1), dtype)), widened(ARG(2), dtype));
  return reduced_loss(hinge(OP(sub, call->args[3], lead)), call->args[4], dtype);
}

OPERATOR(margin_ranking_loss, DDP_AS_FUNCTIONAL,
         "Tensor input1, Tensor input2, Tensor target, Number margin = 0, " LOSS_REDUCTION,
         "max(0, margin - target * (input1 - input2)), for targets of 1 and -1.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = margin_ranking_composite, .split = split_decomposes);

static Tensor *hinge_embedding_composite(Call *call) {
  require_real(ARG(0), "input");
  Tensor *distance = widened(ARG(0), ARG(0)->dtype), *target = ARG(1);
  Tensor *losses = OP(add, OP(where, OP(ne, target, -1), distance, 0),
                      OP(where, OP(ne, target, 1), hinge(OP(sub, call->args[2], distance)), 0));
  return reduced_loss(losses, call->args[3], ARG(0)->dtype);
}

OPERATOR(hinge_embedding_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, Number margin = 1, " LOSS_REDUCTION,
         "The distance in input where the target is 1, and max(0, margin - input) where it is -1.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = hinge_embedding_composite, .split = split_decomposes);

static Tensor *cosine_embedding_composite(Call *call) {
  const double eps = 1e-12;
  DType dtype = loss_dtype(TENSORS(ARG(0), ARG(1)));
  Tensor *first = widened(ARG(0), dtype), *second = widened(ARG(1), dtype), *target = ARG(2);
  REQUIRE(target->ndim <= 1 && first->ndim == target->ndim + 1 && second->ndim == first->ndim,
          "the inputs must be (N, D) and the target (N), or all without N, not %s, %s and %s",
          ints_text(seen_shape(first)), ints_text(seen_shape(second)), ints_text(seen_shape(target)));
  Tensor *squares =
      OP(mul, OP(add, OP(sum, OP(square, first), -1), eps), OP(add, OP(sum, OP(square, second), -1), eps));
  Tensor *cosine = OP(div, OP(sum, OP(mul, first, second), -1), OP(sqrt, squares));
  Tensor *of_unlike = OP(where, OP(eq, target, -1), hinge(OP(sub, cosine, call->args[3])), 0);
  return reduced_loss(OP(where, OP(eq, target, 1), OP(sub, 1, cosine), of_unlike), call->args[4], dtype);
}

OPERATOR(cosine_embedding_loss, DDP_AS_FUNCTIONAL,
         "Tensor input1, Tensor input2, Tensor target, Number margin = 0, " LOSS_REDUCTION,
         "1 - cosine where the target is 1, and max(0, cosine - margin) where it is -1.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = cosine_embedding_composite, .split = split_decomposes);

static Tensor *triplet_margin_composite(Call *call) {
  enum { MARGIN = 3, POWER, EPS, SWAP, REDUCTION };
  const Value *args = call->args;
  DType dtype = loss_dtype(TENSORS(ARG(0), ARG(1), ARG(2)));
  require_same_ndim(call, "anchor, positive and negative");
  REQUIRE(args[MARGIN].number > 0, "margin must be positive, not %g", args[MARGIN].number);
  Tensor *anchor = widened(ARG(0), dtype), *positive = widened(ARG(1), dtype), *negative = widened(ARG(2), dtype);
  Tensor *near = OP(pairwise_distance, anchor, positive, args[POWER], args[EPS]);
  Tensor *far = OP(pairwise_distance, anchor, negative, args[POWER], args[EPS]);
  if (args[SWAP].integer) {
    far = OP(minimum, far, OP(pairwise_distance, positive, negative, args[POWER], args[EPS]));
  }
  return reduced_loss(hinge(OP(sub, OP(add, near, args[MARGIN]), far)), args[REDUCTION], dtype);
}

OPERATOR(triplet_margin_loss, DDP_AS_FUNCTIONAL,
         "Tensor anchor, Tensor positive, Tensor negative, Number margin = 1, Number p = 2, Number eps = 1e-6, "
         "Bool swap = false, " LOSS_REDUCTION,
         "max(0, margin + the anchor's distance to the positive - its distance to the negative).",
         .flags = OP_AUTOCAST_FLOAT32, .composite = triplet_margin_composite, .split = split_decomposes);

static Tensor *multi_margin_composite(Call *call) {
  enum { INPUT, TARGET, POWER, MARGIN, WEIGHT, REDUCTION };
  const Value *args = call->args;
  Ints shape = seen_shape(ARG(INPUT));
  Tensor target = seen_by_script(ARG(TARGET));
  require_real(ARG(INPUT), "input");
  REQUIRE((shape.count == 1 || shape.count == 2) && shape.at[shape.count - 1] > 0,
          "input must have shape (N, C) or (C), not %s", ints_text(shape));
  require_shape(&target, (Ints){shape.at, shape.count - 1}, "target");
  REQUIRE(args[POWER].integer == 1 || args[POWER].integer == 2, "p must be 1 or 2, not %" PRId64, args[POWER].integer);
  int64_t classes = shape.at[shape.count - 1];
  checked_indices(ARG(TARGET), (IndexRange){.limit = classes}, "target", "classes");
  Tensor *scores = widened(ARG(INPUT), ARG(INPUT)->dtype), *labels = OP(unsqueeze, ARG(TARGET), -1);
  Tensor *excesses = OP(relu, OP(sub, scores, OP(sub, OP(gather, scores, -1, labels), args[MARGIN])));
  excesses = OP(scatter, excesses, -1, labels, 0);
  Tensor *losses = OP(mean, args[POWER].integer == 2 ? OP(square, excesses) : excesses, -1);
  if (ARG(WEIGHT)) {
    Tensor weight = seen_by_script(ARG(WEIGHT));
    require_shape(&weight, INTS(classes), "weight");
    losses = OP(mul, losses,
                OP(squeeze, OP(embedding, ARG(TARGET), OP(unsqueeze, OP(to, ARG(WEIGHT), scores->dtype), 1)), -1));
  }
  return reduced_loss(losses, args[REDUCTION], ARG(INPUT)->dtype);
}

static bool split_multi_margin(Call *call) {
  if (is_split(ARG(0)) && ARG(0)->ndim == 2 && ARG(0)->split.dim == 0 && ARG(1)->ndim == 1) {
    align_samples(call, 1, ARG(0)->split);
  }
  return split_decomposes(call);
}

OPERATOR(multi_margin_loss, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor target, Int p = 1, Number margin = 1, Tensor? weight, " LOSS_REDUCTION,
         "The sum of max(0, margin + score - the target's score) ^ p over the other classes, divided by C.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = multi_margin_composite, .split = split_multi_margin);
