// Losses that compare two tensors element by element. They compute in at least float32.
#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/loss/reduction.h"
#include "ops/pointwise/pointwise.h"

enum { INPUT, TARGET };

static DType result_dtype(const Call *call) { return loss_dtype(TENSORS(ARG(INPUT), ARG(TARGET))); }

static Tensor *widened(const Call *call, int arg) {
  return OP(to, call->args[arg], dtype_for_arithmetic(result_dtype(call)));
}

static Tensor *difference(const Call *call) { return OP(sub, widened(call, INPUT), widened(call, TARGET)); }

static Tensor *reduced(const Call *call, Tensor *losses, Value reduction) {
  return reduced_loss(losses, reduction, result_dtype(call));
}

static Tensor *mse_loss_composite(Call *call) { return reduced(call, OP(square, difference(call)), call->args[2]); }
static Tensor *l1_loss_composite(Call *call) { return reduced(call, OP(abs, difference(call)), call->args[2]); }

OPERATOR(mse_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, " LOSS_REDUCTION, "The squared error.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = mse_loss_composite, .split = split_decomposes);
OPERATOR(l1_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, " LOSS_REDUCTION, "The absolute error.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = l1_loss_composite, .split = split_decomposes);

POINTWISE_BACKWARD(_huber, GIVE(back, 0, OP(_huber_backward, t.grad, t.a, t.b, t.c));
                   GIVE(back, 1, OP(_huber_backward, t.grad, t.b, t.a, t.c)))
POINTWISE_OPERATOR(_huber, huber, INTERNAL, "Tensor input, Tensor target, Operand delta", "huber_loss of each element.",
                   REAL_DTYPE, USES_A | USES_B | USES_C, USES_A | USES_B | USES_C);

static Tensor *huber_bend(Terms t) { return OP(_within, OP(mul, t.grad, t.a), OP(sub, t.b, t.c), negated(t.d), t.d); }

POINTWISE_BACKWARD(_huber_backward, GIVE(back, 0, OP(_huber_backward, t.grad, t.b, t.c, t.d));
                   GIVE(back, 1, huber_bend(t)); GIVE(back, 2, OP(neg, huber_bend(t))))
POINTWISE_OPERATOR(_huber_backward, huber_backward, INTERNAL, "Tensor grad, Tensor input, Tensor target, Operand delta",
                   "The gradient of _huber.", REAL_DTYPE, USES_B | USES_C | USES_D, USES_A | USES_B | USES_C | USES_D,
                   USES_A | USES_B | USES_C | USES_D);

static Tensor *huber_losses(const Call *call, double delta) {
  return OP(_huber, widened(call, INPUT), widened(call, TARGET), delta);
}

static Tensor *huber_loss_composite(Call *call) {
  double delta = call->args[3].number;
  REQUIRE(delta > 0, "delta must be positive, not %g", delta);
  return reduced(call, huber_losses(call, delta), call->args[2]);
}

OPERATOR(huber_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, " LOSS_REDUCTION ", Number delta = 1",
         "Half the squared error within delta of 0, and a straight line beyond.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = huber_loss_composite,
         .split = split_decomposes);

static Tensor *smooth_l1_loss_composite(Call *call) {
  double beta = call->args[3].number;
  REQUIRE(beta >= 0, "beta must be at least 0, not %g", beta);
  return reduced(call, beta == 0 ? OP(abs, difference(call)) : OP(div, huber_losses(call, beta), beta), call->args[2]);
}

OPERATOR(smooth_l1_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, " LOSS_REDUCTION ", Number beta = 1",
         "The absolute error, rounded to a parabola within beta of 0.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = smooth_l1_loss_composite,
         .split = split_decomposes);
