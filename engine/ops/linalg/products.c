// Products that are built from matmul and mul.
#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

// ---- beta * input + alpha * product ----

enum { INPUT, LEFT, RIGHT, BETA, ALPHA };

static Tensor *scaled(Tensor *tensor, double factor, const char *argument) {
  if (factor == 1) {
    return tensor;
  }
  if (dtype_is_real(tensor->dtype)) {
    return OP(mul, tensor, factor);
  }
  REQUIRE(factor == trunc(factor) && fabs(factor) < 0x1p63, "%s must be a whole number for %s tensors, not %g",
          argument, dtype_name(tensor->dtype), factor);
  return OP(mul, tensor, (int64_t)factor);
}

static Tensor *added_to_input(const Call *call, Tensor *product) {
  Tensor *input = ARG(INPUT);
  require_dtype(input, product->dtype, "input");
  Ints shape = seen_shape(input), full = seen_shape(product);
  for (int distance = 1; distance <= shape.count; distance++) {
    int64_t size = shape.at[shape.count - distance];
    REQUIRE(distance <= full.count && (size == 1 || size == full.at[full.count - distance]),
            "input has shape %s, which does not broadcast to the product's %s", ints_text(shape), ints_text(full));
  }
  // With a beta of 0, not even a NaN in the input counts.
  double beta = call->args[BETA].number;
  Tensor *base = beta == 0 ? OP(where, NO, input, OP(zeros_like, input)) : scaled(input, beta, "beta");
  return OP(add, scaled(product, call->args[ALPHA].number, "alpha"), base);
}

static Tensor *product_of(const Call *call, const Operator *multiply) {
  return operator_call(multiply, VALUES(ARG(LEFT), ARG(RIGHT)), NULL);
}

static Tensor *summed_over_batch(const Call *call) {
  Ints left = seen_shape(ARG(LEFT)), right = seen_shape(ARG(RIGHT));
  REQUIRE(left.count == 3 && right.count == 3 && left.at[0] == right.at[0] && left.at[2] == right.at[1],
          "takes shapes (B, M, K) and (B, K, N), not %s and %s", ints_text(left), ints_text(right));
  return OP(einsum, "bik,bkj->ij", TENSORS(ARG(LEFT), ARG(RIGHT)));
}

#define SCALES ", Number beta = 1, Number alpha = 1"

SHORTHAND_OPERATOR(addmm, "Tensor input, Tensor mat1, Tensor mat2" SCALES, "beta * input + alpha * mat1:mm(mat2).",
                   added_to_input(call, product_of(call, OP_NAMED(mm))),
                   .flags = OP_AUTOCAST_BFLOAT16 | OP_HAS_IN_PLACE_FORM, .split = split_decomposes);
SHORTHAND_OPERATOR(addmv, "Tensor input, Tensor mat, Tensor vec" SCALES, "beta * input + alpha * mat:mv(vec).",
                   added_to_input(call, product_of(call, OP_NAMED(mv))),
                   .flags = OP_AUTOCAST_BFLOAT16 | OP_HAS_IN_PLACE_FORM, .split = split_decomposes);
SHORTHAND_OPERATOR(addr, "Tensor input, Tensor vec1, Tensor vec2" SCALES, "beta * input + alpha * vec1:outer(vec2).",
                   added_to_input(call, product_of(call, OP_NAMED(outer))),
                   .flags = OP_AUTOCAST_BFLOAT16 | OP_HAS_IN_PLACE_FORM, .split = split_decomposes);
SHORTHAND_OPERATOR(baddbmm, "Tensor input, Tensor batch1, Tensor batch2" SCALES,
                   "beta * input + alpha * batch1:bmm(batch2).", added_to_input(call, product_of(call, OP_NAMED(bmm))),
                   .flags = OP_AUTOCAST_BFLOAT16 | OP_HAS_IN_PLACE_FORM, .split = split_decomposes);
SHORTHAND_OPERATOR(addbmm, "Tensor input, Tensor batch1, Tensor batch2" SCALES,
                   "beta * input + alpha * batch1:bmm(batch2):sum(1).", added_to_input(call, summed_over_batch(call)),
                   .flags = OP_AUTOCAST_BFLOAT16 | OP_HAS_IN_PLACE_FORM, .split = split_decomposes);

// ---- Bilinear forms ----

static Tensor *bilinear_composite(Call *call) {
  Tensor *weight = ARG(2), *bias = ARG(3);
  Ints first = seen_shape(ARG(0)), second = seen_shape(ARG(1)), sizes = seen_shape(weight);
  bool fits = sizes.count == 3 && first.count > 0 && first.count == second.count &&
              first.at[first.count - 1] == sizes.at[1] && second.at[first.count - 1] == sizes.at[2];
  for (int d = 0; fits && d < first.count - 1; d++) {
    fits = first.at[d] == second.at[d];
  }
  REQUIRE(fits, "takes inputs (..., I) and (..., J), and a weight (O, I, J), not %s, %s and %s", ints_text(first),
          ints_text(second), ints_text(sizes));
  require_dtype(ARG(0), weight->dtype, "input1");
  require_dtype(ARG(1), weight->dtype, "input2");
  Tensor *forms = OP(einsum, "...i,oij,...j->...o", TENSORS(ARG(0), weight, ARG(1)));
  if (!bias) {
    return forms;
  }
  Ints given = seen_shape(bias);
  REQUIRE(given.count == 1 && given.at[0] == sizes.at[0], "bias has shape %s, but the weight has %" PRId64 " outputs",
          ints_text(given), sizes.at[0]);
  require_dtype(bias, weight->dtype, "bias");
  return OP(add, forms, bias);
}

OPERATOR(bilinear, DDP_AS_FUNCTIONAL, "Tensor input1, Tensor input2, Tensor weight, Tensor? bias",
         "For each matrix of the weight (O, I, J), input1 times that matrix times input2, plus its bias.",
         .flags = OP_AUTOCAST_BFLOAT16, .composite = bilinear_composite, .split = split_decomposes);

// ---- Products of vectors ----

static Tensor *inner_product(const Call *call) {
  Ints left = seen_shape(ARG(0)), right = seen_shape(ARG(1));
  if (!left.count || !right.count) {
    return OP(mul, ARG(0), ARG(1));
  }
  REQUIRE(left.at[left.count - 1] == right.at[right.count - 1], "the last sizes of %s and %s differ", ints_text(left),
          ints_text(right));
  const char *equation = pool_format("%.*sz,%.*sz", left.count - 1, "abcdefg", right.count - 1, "hijklmn");
  return OP(einsum, equation, TENSORS(ARG(0), ARG(1)));
}

SHORTHAND_OPERATOR(inner, "Tensor input, Tensor other",
                   "The inner products of all pairs of rows of the last dimension.", inner_product(call),
                   .flags = OP_AUTOCAST_BFLOAT16, .split = split_decomposes);

static Tensor *vecdot_composite(Call *call) {
  require_real(ARG(0), "x");
  require_dtype(ARG(1), ARG(0)->dtype, "y");
  return OP(sum, OP(mul, ARG(0), ARG(1)), call->args[2].integer);
}

OPERATOR(linalg_vecdot, DDP_AS_LINALG, "Tensor x, Tensor y, Dim dim = -1", "Inner products along a dimension.",
         .flags = OP_AUTOCAST_WIDEST, .composite = vecdot_composite, .split = split_decomposes);

static int first_dim_of_three(Ints shape) {
  for (int d = 0; d < shape.count; d++) {
    if (shape.at[d] == 3) {
      return d;
    }
  }
  fail("input has no dimension of size 3: its shape is %s", ints_text(shape));
}

// Element i is that of i + shift, around the three.
static Tensor *turned(Tensor *vectors, int dim, int shift) {
  return OP(cat, TENSORS(OP(narrow, vectors, dim, shift, 3 - shift), OP(narrow, vectors, dim, 0, shift)), dim);
}

static Tensor *cross_composite(Call *call) {
  Tensor *left = ARG(0), *right = ARG(1);
  Ints first = seen_shape(left), second = seen_shape(right);
  int dim = is_given(call->args[2]) ? wrap_dim(call->args[2].integer, first.count) : first_dim_of_three(first);
  REQUIRE(first.count == second.count && first.count > 0 && first.at[dim] == 3 && second.at[dim] == 3,
          "input and other need as many dimensions, and size 3 in dimension %d, but have shapes %s and %s", dim + 1,
          ints_text(first), ints_text(second));
  require_dtype(right, left->dtype, "other");
  DType dtype = left->dtype;
  if (dtype_is_real(dtype)) { // The two products may cancel.
    left = OP(to, left, dtype_for_arithmetic(dtype));
    right = OP(to, right, dtype_for_arithmetic(dtype));
  }
  Tensor *difference = OP(sub, OP(mul, left, turned(right, dim, 1)), OP(mul, turned(left, dim, 1), right));
  return OP(to, turned(difference, dim, 1), dtype);
}

OPERATOR(linalg_cross, DDP_AS_LINALG, "Tensor input, Tensor other, Dim dim = -1",
         "Cross products along a dimension of size 3.", .flags = OP_AUTOCAST_WIDEST, .composite = cross_composite,
         .split = split_decomposes);
OPERATOR(cross, DDP_AS_METHOD, "Tensor input, Tensor other, Dim? dim",
         "Cross products along a dimension, by default the first of size 3.", .flags = OP_AUTOCAST_WIDEST,
         .composite = cross_composite, .split = split_decomposes);

// ---- Products of matrices ----

// Each dimension of the result is two: the input's position, and then the other's.
static Tensor *kronecker_product(const Call *call) {
  Ints left = seen_shape(ARG(0)), right = seen_shape(ARG(1));
  int ndim = left.count > right.count ? left.count : right.count;
  REQUIRE(2 * ndim <= MAX_DIMS, "takes at most %d dimensions, not shapes %s and %s", MAX_DIMS / 2, ints_text(left),
          ints_text(right));
  int64_t outer[MAX_DIMS], inner[MAX_DIMS], joined[MAX_DIMS];
  for (int d = 0, pair = 0; d < ndim; d++, pair += 2) {
    outer[pair] = ndim - d <= left.count ? left.at[left.count - ndim + d] : 1;
    inner[pair + 1] = ndim - d <= right.count ? right.at[right.count - ndim + d] : 1;
    outer[pair + 1] = inner[pair] = 1;
    joined[d] = shape_numel(INTS(outer[pair], inner[pair + 1]));
  }
  Tensor *blocks =
      OP(mul, OP(reshape, ARG(0), ((Ints){outer, 2 * ndim})), OP(reshape, ARG(1), ((Ints){inner, 2 * ndim})));
  return OP(reshape, blocks, ((Ints){joined, ndim}));
}

SHORTHAND_OPERATOR(kron, "Tensor input, Tensor other", "The Kronecker product.", kronecker_product(call),
                   .split = split_decomposes);

static Tensor *multi_dot_composite(Call *call) {
  enum { MOST_FACTORS = 25 };
  Tensors factors = tensors_of(call->args[0]);
  REQUIRE(factors.count >= 2 && factors.count <= MOST_FACTORS, "takes from 2 to %d tensors, not %d", MOST_FACTORS,
          factors.count);
  const char *equation = "";
  for (int i = 0; i < factors.count; i++) {
    Ints shape = seen_shape(factors.at[i]), before = seen_shape(factors.at[i ? i - 1 : 0]);
    REQUIRE(shape.count == 2 || (shape.count == 1 && (i == 0 || i == factors.count - 1)),
            "tensors[%d] has shape %s, but all must be matrices, though the first and the last may be vectors", i + 1,
            ints_text(shape));
    REQUIRE(i == 0 || shape.at[0] == before.at[before.count - 1], "cannot multiply tensors[%d], of shape %s, by %s", i,
            ints_text(before), ints_text(shape));
    const char *letters = &"abcdefghijklmnopqrstuvwxyz"[i + (i == 0 && shape.count == 1)];
    equation = pool_format("%s%s%.*s", equation, i ? "," : "", shape.count, letters);
  }
  return OP(einsum, equation, factors);
}

OPERATOR(linalg_multi_dot, DDP_AS_LINALG, "Tensors tensors", "The product of several matrices, in a cheap order.",
         .flags = OP_AUTOCAST_BFLOAT16, .composite = multi_dot_composite, .split = split_decomposes);
