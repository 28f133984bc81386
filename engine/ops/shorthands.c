// Operators that are a line or two of others.
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"

#define ARG(position) (call->args[position].tensor)

#define AUTOCAST_SHORTHAND_OPERATOR(id, rule, signature, help, expression) \
  static Tensor *id##_shorthand(Call *call) { return expression; } \
  OPERATOR(id, DDP_AS_METHOD, signature, help, .flags = OP_ANY_DEVICES | (rule), .composite = id##_shorthand)
#define SHORTHAND_OPERATOR(id, ...) AUTOCAST_SHORTHAND_OPERATOR(id, 0, __VA_ARGS__)

#define ONE "Tensor input"
#define TWO "Tensor input, Tensor other"

AUTOCAST_SHORTHAND_OPERATOR(square, OP_AUTOCAST_FLOAT32, ONE, "x * x.",
                            dtype_is_real(ARG(0)->dtype) ? OP(small_power, ARG(0), 2) : OP(mul, ARG(0), ARG(0)));
AUTOCAST_SHORTHAND_OPERATOR(reciprocal, OP_AUTOCAST_FLOAT32, ONE, "1 / x.", OP(div, 1, ARG(0)));
AUTOCAST_SHORTHAND_OPERATOR(log2, OP_AUTOCAST_FLOAT32, ONE, "Logarithms to base 2.",
                            OP(div, OP(log, ARG(0)), log(2.0)));
AUTOCAST_SHORTHAND_OPERATOR(log10, OP_AUTOCAST_FLOAT32, ONE, "Logarithms to base 10.",
                            OP(div, OP(log, ARG(0)), log(10.0)));
SHORTHAND_OPERATOR(isinf, ONE, "Whether each element is infinite.",
                   OP(logical_not, OP(logical_or, OP(isfinite, ARG(0)), OP(isnan, ARG(0)))));
SHORTHAND_OPERATOR(clamp_min, ONE ", Operand min", "clamp, from below.", OP(clamp, ARG(0), ARG(1)));
SHORTHAND_OPERATOR(clamp_max, ONE ", Operand max", "clamp, from above.", OP(clamp, ARG(0), NIL, ARG(1)));
SHORTHAND_OPERATOR(view_as, TWO, "view, with the other's shape.", OP(view, ARG(0), shape_of(ARG(1))));
SHORTHAND_OPERATOR(reshape_as, TWO, "reshape, to the other's shape.", OP(reshape, ARG(0), shape_of(ARG(1))));
SHORTHAND_OPERATOR(expand_as, TWO, "expand, to the other's shape.", OP(expand, ARG(0), shape_of(ARG(1))));
SHORTHAND_OPERATOR(type_as, TWO, "Converts to the other's dtype and device.", OP(to, ARG(0), ARG(1)));

static Tensor *filled_like(const Call *call, Value fill, const Value *options) {
  return OP(full, call->args[1], fill, is_given(options[0]) ? options[0] : value_from_integer(ARG(0)->dtype),
            is_given(options[1]) ? options[1] : value_from_integer(ARG(0)->device), options[2]);
}

#define LIKE_INPUT ", DType? dtype, Device? device, Bool requires_grad = false"

SHORTHAND_OPERATOR(new_zeros, ONE ", Shape... size" LIKE_INPUT, "Zeros of the input's dtype and device.",
                   filled_like(call, value_from_integer(0), call->args + 2));
SHORTHAND_OPERATOR(new_ones, ONE ", Shape... size" LIKE_INPUT, "Ones of the input's dtype and device.",
                   filled_like(call, value_from_integer(1), call->args + 2));
SHORTHAND_OPERATOR(new_full, ONE ", Shape size, Operand fill_value" LIKE_INPUT,
                   "One value, in the input's dtype and device.", filled_like(call, call->args[2], call->args + 3));

static Tensor *product(const Call *call, int ndim, int other_ndim, const char *other) {
  require_ndim(ARG(0), ndim, "input");
  require_ndim(ARG(1), other_ndim, other);
  return OP(matmul, ARG(0), ARG(1));
}

static Tensor *outer_product(const Call *call) {
  require_ndim(ARG(0), 1, "input");
  require_ndim(ARG(1), 1, "vec2");
  return OP(mul, OP(unsqueeze, ARG(0), 1), ARG(1));
}

AUTOCAST_SHORTHAND_OPERATOR(mm, OP_AUTOCAST_BFLOAT16, ONE ", Tensor mat2", "The product of two matrices.",
                            product(call, 2, 2, "mat2"));
AUTOCAST_SHORTHAND_OPERATOR(mv, OP_AUTOCAST_BFLOAT16, ONE ", Tensor vec", "The product of a matrix and a vector.",
                            product(call, 2, 1, "vec"));
AUTOCAST_SHORTHAND_OPERATOR(dot, OP_AUTOCAST_WIDEST, TWO, "The inner product of two vectors.",
                            product(call, 1, 1, "other"));
SHORTHAND_OPERATOR(outer, ONE ", Tensor vec2", "The outer product of two vectors.", outer_product(call));

static Tensor *unbind_composite(Call *call) {
  Tensor *input = ARG(0);
  REQUIRE(input->ndim > 0, "input is a scalar, and has no dimension to take apart");
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  Tensor **slices = NULL;
  Value results[DDP_MAX_RESULTS] = {NIL};
  // One split has one gradient of the input's size, where each select would have its own.
  if (input->shape[dim]) {
    OP_RESULTS(results, split, input, 1, dim);
    slices = pool_allocate((size_t)results[0].count, sizeof(Tensor *));
    for (int i = 0; i < results[0].count; i++) {
      slices[i] = OP(squeeze, results[0].tensors[i], dim);
    }
  }
  add_result(call, value_from_tensors((Tensors){slices, results[0].count}));
  return NULL;
}

OPERATOR(unbind, DDP_AS_METHOD, ONE ", Dim dim = 1", "The list of slices along a dimension, without it.",
         .composite = unbind_composite);

static Tensor *rolled(Tensor *input, int64_t shift, int64_t given_dim) {
  int dim = wrap_dim(given_dim, input->ndim);
  int64_t size = input->ndim ? input->shape[dim] : 0;
  int64_t moved = size ? (shift % size + size) % size : 0;
  if (moved == 0) {
    return OP(clone, input);
  }
  Tensor *last = OP(narrow, input, dim, size - moved, moved), *first = OP(narrow, input, dim, 0, size - moved);
  return OP(cat, TENSORS(last, first), dim);
}

static Tensor *roll_composite(Call *call) {
  Tensor *result = ARG(0);
  Ints shifts = ints_of(call->args[1]), dims = ints_of(call->args[2]);
  REQUIRE(shifts.count == (dims.count ? dims.count : 1), "shifts is %s, but must hold one shift for each of dims",
          ints_text(shifts));
  for (int i = 0; i < dims.count; i++) {
    result = rolled(result, shifts.at[i], dims.at[i]);
  }
  return dims.count ? result : OP(reshape, rolled(OP(flatten, result), shifts.at[0], 0), shape_of(result));
}

OPERATOR(roll, DDP_AS_METHOD, ONE ", Ints shifts, Dims? dims",
         "Moves elements along dimensions; those that leave at the end come in at the start.",
         .composite = roll_composite);

static Tensor *normalize_composite(Call *call) {
  require_real(ARG(0), "input");
  Tensor *wide = OP(to, ARG(0), dtype_for_arithmetic(ARG(0)->dtype));
  Tensor *norms = OP(norm, wide, call->args[1], call->args[2], YES);
  return OP(to, OP(div, wide, OP(clamp, norms, call->args[3])), ARG(0)->dtype);
}

OPERATOR(normalize, DDP_AS_FUNCTIONAL, ONE ", Number p = 2, Dims dim = 2, Number eps = 1e-12",
         "Divides by the p-norm along a dimension, or by eps if that is larger.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = normalize_composite);
