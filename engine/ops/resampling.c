// Resizes one dimension of a signal or an image. F.interpolate (lua/ddp/nn/interpolate.lua) does so for each in turn.
#include "ops/dims.h"
#include "ops/support.h"

enum { INPUT, DIM, SIZE, SPACING, MODE, ALIGN_CORNERS };
enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC };

// Where each output lies among the inputs, counted from 0: (output + shift) * spacing.
static Tensor *coordinates(const Call *call, double shift, double spacing, DType dtype) {
  Tensor *outputs = OP(arange, 0, call->args[SIZE].integer - 1, 1, DTYPE_INT64, call->device);
  return OP(mul, OP(add, OP(to, outputs, dtype), shift), spacing);
}

// The inputs `offset` past whole coordinates. Beyond the edges, the edge repeats.
static Tensor *neighbours(Tensor *input, int dim, Tensor *whole, int offset) {
  return OP(index_select, input, dim, OP(clamp, OP(add, whole, offset + 1), 1, input->shape[dim]));
}

static Tensor *repeated(Tensor *input, int dim, int64_t times) {
  int64_t room[MAX_DIMS];
  Tensor *column = OP(unsqueeze, input, dim + 1);
  Tensor *copies = OP(row_major_copy, OP(expand, column, resized_shape(shape_of(column), dim + 1, times, room)));
  return OP(flatten, copies, dim, dim + 1);
}

static Tensor *nearest(const Call *call, int dim) {
  Tensor *input = call->args[INPUT].tensor;
  int64_t size = call->args[SIZE].integer, times = size / input->shape[dim];
  double spacing = call->args[SPACING].number;
  if (size == times * input->shape[dim] && spacing == 1 / (double)times) {
    return repeated(input, dim, times);
  }
  // PyTorch rounds these in float32 whatever the input's dtype, which decides the ties.
  Tensor *places = coordinates(call, call->args[MODE].integer == NEAREST_EXACT ? 0.5 : 0, spacing, DTYPE_FLOAT32);
  return neighbours(input, dim, OP(long, places), 0);
}

// Keys's cubic with a = -0.75, for a neighbour at this distance: up to 1, or from 1 to 2.
static Tensor *cubic_weight(Tensor *distance, bool is_near) {
  const double a = -0.75;
  if (is_near) {
    return OP(add, OP(mul, OP(sub, OP(mul, distance, a + 2), a + 3), OP(square, distance)), 1);
  }
  return OP(mul, OP(mul, OP(sub, distance, 1), OP(square, OP(sub, distance, 2))), a);
}

static Tensor *blended(const Call *call, int dim) {
  require_real(call->args[INPUT].tensor, "input");
  DType dtype = dtype_for_arithmetic(call->args[INPUT].tensor->dtype);
  Tensor *input = OP(to, call->args[INPUT], dtype);
  int64_t size = call->args[SIZE].integer;
  double corner_spacing = size > 1 ? (double)(input->shape[dim] - 1) / (double)(size - 1) : 0;
  Tensor *places = call->args[ALIGN_CORNERS].integer
                       ? coordinates(call, 0, corner_spacing, dtype)
                       : OP(sub, coordinates(call, 0.5, call->args[SPACING].number, dtype), 0.5);
  Tensor *floors = OP(floor, places), *whole = OP(long, floors);
  Tensor *fractions = OP(sub, places, floors);
  for (int d = dim + 1; d < input->ndim; d++) {
    fractions = OP(unsqueeze, fractions, -1);
  }
  if (call->args[MODE].integer == LINEAR) {
    return OP(lerp, neighbours(input, dim, whole, 0), neighbours(input, dim, whole, 1), fractions);
  }
  Tensor *sum = NULL;
  for (int offset = -1; offset <= 2; offset++) {
    Tensor *weight = cubic_weight(OP(abs, OP(sub, fractions, offset)), offset == 0 || offset == 1);
    Tensor *term = OP(mul, neighbours(input, dim, whole, offset), weight);
    sum = sum ? OP(add, sum, term) : term;
  }
  return sum;
}

static Tensor *resample_composite(Call *call) {
  Tensor *input = call->args[INPUT].tensor;
  modes.subject = "interpolate";
  int dim = wrap_dim(call->args[DIM].integer, input->ndim);
  REQUIRE(input->ndim > 0 && input->ndim < MAX_DIMS && input->shape[dim] > 0 && call->args[SIZE].integer > 0,
          "cannot resize dimension %d of shape %s to %lld", dim + 1, ints_text(shape_of(input)),
          (long long)call->args[SIZE].integer);
  return call->args[MODE].integer <= NEAREST_EXACT ? nearest(call, dim) : OP(to, blended(call, dim), input->dtype);
}

OPERATOR(resample, INTERNAL,
         "Tensor input, Dim dim, Int size, Number spacing, {nearest|nearest_exact|linear|cubic} mode, "
         "Bool align_corners",
         "Resizes one dimension, with outputs `spacing` inputs apart.", .composite = resample_composite);
