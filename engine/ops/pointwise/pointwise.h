// Declares operators that apply one formula of kernels/math/formulas.h to broadcast inputs.
#ifndef DDP_OPS_POINTWISE_POINTWISE_H
#define DDP_OPS_POINTWISE_POINTWISE_H

#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

// The result's dtype, given the inputs' promoted one.
typedef enum ResultRule {
  SAME_DTYPE,
  NUMERIC_DTYPE, // The same, but bool is refused.
  REAL_DTYPE,    // Integers become float32.
  PRECISE_DTYPE, // As REAL_DTYPE, and float32 under autocast.
  BOOL_DTYPE,
  WHOLE_DTYPE, // The same, but reals are refused.
} ResultRule;

// What a gradient reads: the inputs a, b, c, d, and the result y. Only that is saved.
enum { USES_NONE = 0, USES_A = 1, USES_B = 2, USES_C = 4, USES_D = 8, USES_Y = 16 };

typedef struct Pointwise {
  Formula formula;
  ResultRule rule;
  int uses[MAP_MAX_INPUTS]; // For each input's gradient.
} Pointwise;

// What a gradient expression can name.
typedef struct Terms {
  Tensor *grad, *a, *b, *c, *d, *y;
} Terms;

Tensor *pointwise_forward(Call *call);
Terms pointwise_terms(const Backward *back, const Pointwise *pointwise);

// Allocates the result of an elementwise operation, laid out like its inputs.
Tensor *pointwise_result(Tensors inputs, DType dtype, Device device);

// Such a result with its values, which may be deferred.
Tensor *pointwise_map(Formula formula, DType arithmetic, Tensors inputs, DType dtype, Device device);

// OP(name, grad, term) for a _backward operator, as the last use of a step's gradient: if nothing else holds that, the
// result takes its place, which spares a pass over cold memory.
#define BACKWARD_IN_PLACE(name, grad, term) \
  (backward_in_place(FORMULA_##name, grad, term) ? (grad) : OP(_##name, grad, term))
bool backward_in_place(Formula formula, Tensor *grad, Tensor *term);

// The dtype of a real function of these tensors: their promoted one, or float32 for integers.
DType real_dtype(Tensors tensors);

// -operand. A plain number stays one.
Tensor *negated(Tensor *operand);

// As a product, so that a graph through a step function can still be differentiated again.
#define FLAT OP(where, NO, t.grad, 0)

#define PAIR "Operand input, Operand other"

enum { POINTWISE_FLAGS = OP_HOST_SCALARS | OP_HAS_IN_PLACE_FORM | OP_TAKES_DEFERRED };

// A pointwise method that is one expression of other operators, as with SHORTHAND_OPERATOR.
#define COMPOSED_OPERATOR(id, signature, help, more_flags, expression) \
  SHORTHAND_OPERATOR(id, signature, help, expression, .flags = POINTWISE_FLAGS | (more_flags), .split = split_pointwise)

#define POINTWISE_OPERATOR(id, formula, exposure, signature, help, rule, ...) \
  DECLARE_POINTWISE(id, formula, exposure, signature, help, rule, backward_of_##id, __VA_ARGS__)
#define DECLARE_POINTWISE(id, formula, exposure, signature, help, rule, gradient, ...) \
  static const Pointwise pointwise_##id##_rule = {FORMULA_##formula, rule, {__VA_ARGS__}}; \
  OPERATOR( \
      id, exposure, signature, help, .flags = POINTWISE_FLAGS | ((rule) == PRECISE_DTYPE ? OP_AUTOCAST_FLOAT32 : 0), \
      .forward = pointwise_forward, .split = split_pointwise, .backward = (gradient), .data = &pointwise_##id##_rule)

#define POINTWISE_BACKWARD(id, ...) \
  static const Pointwise pointwise_##id##_rule; \
  static void backward_of_##id(const Backward *back) { \
    Terms t = pointwise_terms(back, &pointwise_##id##_rule); \
    __VA_ARGS__; \
  }

// In these, each gradient is an expression of the Terms `t`, after the list of those that it uses.
#define UNARY_OPERATOR(id, exposure, help, rule, uses, gradient) \
  POINTWISE_BACKWARD(id, GIVE(back, 0, gradient)) \
  POINTWISE_OPERATOR(id, id, exposure, "Tensor input", help, rule, uses)

#define BINARY_OPERATOR(id, exposure, signature, help, rule, uses_a, gradient_a, uses_b, gradient_b) \
  POINTWISE_BACKWARD(id, GIVE(back, 0, gradient_a); GIVE(back, 1, gradient_b)) \
  POINTWISE_OPERATOR(id, id, exposure, signature, help, rule, uses_a, uses_b)

// The backward of an activation as one formula, of the incoming gradient `a` and of the activation's input or result
// `b`.
#define BACKWARD_OPERATOR(id, formula, signature, help, uses_b, gradient_b) \
  POINTWISE_BACKWARD(id, GIVE(back, 0, OP(id, t.grad, t.b)); GIVE(back, 1, gradient_b)) \
  POINTWISE_OPERATOR(id, formula, INTERNAL, signature, help, REAL_DTYPE, USES_B, uses_b)

// One whose result is bool, and so has no gradient.
#define PREDICATE_OPERATOR(id, signature, help) \
  DECLARE_POINTWISE(id, id, DDP_AS_METHOD, signature, help, BOOL_DTYPE, NULL, 0)

// One that takes only integers and bools.
#define INTEGER_OPERATOR(id, formula, exposure, help) \
  DECLARE_POINTWISE(id, formula, exposure, PAIR, help, WHOLE_DTYPE, NULL, 0)

#endif
