// Matrix products.
//
// The primitive takes flags that transpose its factors, so it is its own gradient, and each factor's gradient comes
// out in that factor's layout.
#include "backend/matmul.h"

#include <inttypes.h>

#include "dispatch/autocast.h"
#include "dispatch/checks.h"
#include "dispatch/execute.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

enum { LEFT, RIGHT, TRANSPOSE_LEFT, TRANSPOSE_RIGHT, IS_WIDE, BIAS = TRANSPOSE_LEFT };

// One matrix or a batch of them, as the back end takes it.
static Array batch_of(const Tensor *tensor, bool transpose) {
  int row = tensor->ndim - (transpose ? 1 : 2), column = tensor->ndim - (transpose ? 2 : 1);
  bool is_batch = tensor->ndim == 3;
  return (Array){.data = tensor->data,
                 .dtype = tensor->dtype,
                 .ndim = 3,
                 .shape = {is_batch ? tensor->shape[0] : 1, tensor->shape[row], tensor->shape[column]},
                 .stride = {is_batch ? tensor->stride[0] : 0, tensor->stride[row], tensor->stride[column]}};
}

static Array factor_of(Tensor *tensor, bool transpose) {
  bool is_usable = matrix_is_row_major(&tensor->array) || matrix_is_column_major(&tensor->array);
  return batch_of(is_usable ? tensor : as_contiguous(tensor), transpose);
}

static void multiply(const Tensor *output, Array left, Array right, Tensor *bias) {
  Array result = {.data = output->data,
                  .dtype = output->dtype,
                  .ndim = 3,
                  .shape = {left.shape[0], left.shape[1], right.shape[2]},
                  .stride = {left.shape[1] * right.shape[2], right.shape[2], 1}};
  backend_for(output->device)->matmul->multiply(&result, &left, &right, array_or_null(as_contiguous(bias)));
}

static void save_factors(Call *call) {
  save(call, LEFT, wants_grad(call, RIGHT) ? call->args[LEFT].tensor : NULL);
  save(call, RIGHT, wants_grad(call, LEFT) ? call->args[RIGHT].tensor : NULL);
}

static Tensor *matmul_forward(Call *call) {
  Tensor *first = call->args[LEFT].tensor;
  Array left = factor_of(first, call->args[TRANSPOSE_LEFT].integer);
  Array right = factor_of(call->args[RIGHT].tensor, call->args[TRANSPOSE_RIGHT].integer);
  int64_t shape[] = {left.shape[0], left.shape[1], right.shape[2]};
  DType dtype = call->args[IS_WIDE].integer ? DTYPE_FLOAT32 : first->dtype;
  Tensor *output = tensor_empty((Ints){shape + 3 - first->ndim, first->ndim}, dtype, call->device);
  if (left.shape[2] == 0) {
    run_fill(output, 0);
  } else if (output->numel > 0) {
    multiply(output, left, right, NULL);
  }
  save_factors(call);
  return output;
}

static void matmul_backward(const Backward *back) {
  bool left = back->args[TRANSPOSE_LEFT].integer, right = back->args[TRANSPOSE_RIGHT].integer;
  GIVE(back, LEFT,
       left ? OP(_matmul, saved(back, RIGHT), back->grad, right, YES, autocast_widens(back, LEFT))
            : OP(_matmul, back->grad, saved(back, RIGHT), NO, (bool)!right, autocast_widens(back, LEFT)));
  GIVE(back, RIGHT,
       right ? OP(_matmul, back->grad, saved(back, LEFT), YES, left, autocast_widens(back, RIGHT))
             : OP(_matmul, saved(back, LEFT), back->grad, (bool)!left, NO, autocast_widens(back, RIGHT)));
}

OPERATOR(_matmul, INTERNAL,
         "Tensor left, Tensor right, Bool transpose_left, Bool transpose_right, Bool is_wide = false",
         "Multiplies two matrices, or two batches of them.", .forward = matmul_forward, .backward = matmul_backward);

// Turns a transposed factor back, and leaves the transposing to the product.
static Tensor *product(Tensor *left, Tensor *right) {
  Tensor *factors[] = {left, right};
  bool is_transposed[2];
  for (int i = 0; i < 2; i++) {
    is_transposed[i] = !matrix_is_row_major(&factors[i]->array) && matrix_is_column_major(&factors[i]->array);
    factors[i] = is_transposed[i] ? OP(transpose, factors[i], -2, -1) : factors[i];
  }
  return OP(_matmul, factors[0], factors[1], is_transposed[0], is_transposed[1]);
}

static Tensor *reshaped(Tensor *tensor, Ints shape) {
  return ints_equal(shape_of(tensor), shape) ? tensor : OP(reshape, tensor, shape);
}

// Joins all dimensions but the last.
static Tensor *as_rows(Tensor *tensor) {
  int last = tensor->ndim - 1;
  return reshaped(tensor, INTS(shape_numel((Ints){tensor->shape, last}), tensor->shape[last]));
}

static void require_factors(const Tensor *left, const Tensor *right) {
  REQUIRE(left->ndim > 0 && right->ndim > 0, "cannot multiply %s by %s as matrices; use mul for a scalar",
          tensor_text(left), tensor_text(right));
  REQUIRE(left->dtype == right->dtype, "cannot multiply %s by %s; convert them to one dtype with to", tensor_text(left),
          tensor_text(right));
  REQUIRE(left->dtype != DTYPE_BOOL, "cannot multiply bool matrices; convert them with to");
}

static Tensor *as_batch(Tensor *matrices, Ints batch) {
  int64_t shape[MAX_DIMS];
  for (int d = 0; d < batch.count + 2; d++) {
    shape[d] = d < batch.count ? batch.at[d] : matrices->shape[matrices->ndim - 2 + d - batch.count];
  }
  Ints full = {shape, batch.count + 2};
  matrices = ints_equal(shape_of(matrices), full) ? matrices : OP(expand, matrices, full);
  return reshaped(matrices, INTS(shape_numel(batch), shape[batch.count], shape[batch.count + 1]));
}

static int64_t size_from_end(const Tensor *tensor, int distance) {
  return distance <= tensor->ndim ? tensor->shape[tensor->ndim - distance] : 1;
}

// Whether a factor is repeated along some batch dimensions and not along others, so that no stride steps through them.
static bool is_partly_broadcast(const Tensor *factor, Ints batch) {
  int64_t matrices = shape_numel((Ints){factor->shape, factor->ndim - 2});
  return matrices > 1 && matrices < shape_numel(batch);
}

// A product that expands neither factor. The batch dimensions that only the left one has become more rows, and those
// that only the right one has more columns.
static Tensor *folded_product(Tensor *left, Tensor *right, Ints shape) {
  enum { SHARED, OF_LEFT, OF_RIGHT, GROUPS };
  int ndim = shape.count, row = ndim - 2, column = ndim - 1, count = 0;
  int64_t order[MAX_DIMS], sizes[MAX_DIMS], back[MAX_DIMS], totals[GROUPS] = {1, 1, 1};
  for (int group = 0; group < GROUPS; group++) {
    for (int d = 0; d < ndim; d++) {
      int64_t first = size_from_end(left, ndim - d), second = size_from_end(right, ndim - d);
      int own = d == row          ? OF_LEFT
                : d == column     ? OF_RIGHT
                : first == second ? SHARED
                : second == 1     ? OF_LEFT
                                  : OF_RIGHT;
      if (own == group) {
        totals[group] *= sizes[count] = shape.at[d];
        back[d] = count;
        order[count++] = d;
      }
    }
  }
  // In this order the left factor's inner dimension is last, and the right one's lies before its own dimensions.
  int64_t inner = size_from_end(left, 1);
  while (left->ndim < ndim) {
    left = OP(unsqueeze, left, 0);
  }
  while (right->ndim < ndim) {
    right = OP(unsqueeze, right, 0);
  }
  left = OP(reshape, OP(permute, left, ((Ints){order, ndim})), INTS(totals[SHARED], totals[OF_LEFT], inner));
  right = OP(reshape, OP(permute, right, ((Ints){order, ndim})), INTS(totals[SHARED], inner, totals[OF_RIGHT]));
  Tensor *result = OP(reshape, product(left, right), ((Ints){sizes, ndim}));
  return OP(contiguous, OP(permute, result, ((Ints){back, ndim})));
}

static Tensor *matmul_composite(Call *call) {
  Tensor *left = call->args[LEFT].tensor, *right = call->args[RIGHT].tensor;
  require_factors(left, right);
  int64_t columns = size_from_end(left, 1), rows = size_from_end(right, right->ndim > 1 ? 2 : 1), shape[MAX_DIMS];
  REQUIRE(columns == rows, "cannot multiply %s by %s: the first has %" PRId64 " columns, the second %" PRId64 " rows",
          ints_text(shape_of(left)), ints_text(shape_of(right)), columns, rows);
  int ndim = 0;
  for (int distance = left->ndim > right->ndim ? left->ndim : right->ndim; distance > 2; distance--) {
    int64_t first = size_from_end(left, distance), second = size_from_end(right, distance);
    REQUIRE(first == second || first == 1 || second == 1,
            "cannot multiply %s by %s: batch sizes %" PRId64 " and %" PRId64 " do not broadcast",
            ints_text(shape_of(left)), ints_text(shape_of(right)), first, second);
    shape[ndim++] = first == 1 ? second : first;
  }
  Ints batch = {shape, ndim};
  if (left->ndim > 1) {
    shape[ndim++] = size_from_end(left, 2);
  }
  if (right->ndim > 1) {
    shape[ndim++] = size_from_end(right, 1);
  }
  // With several batch dimensions, their sizes decide whether a factor is copied.
  Tensor *recorded = left->ndim > 2 && right->ndim > 2 && batch.count > 1 ? as_one_node_if_sharded(call) : NULL;
  if (recorded) {
    return recorded;
  }
  if (left->ndim > 2 && right->ndim > 2 && (is_partly_broadcast(left, batch) || is_partly_broadcast(right, batch))) {
    return folded_product(left, right, (Ints){shape, ndim});
  }
  Tensor *result = right->ndim <= 2 ? product(as_rows(left), right->ndim == 1 ? OP(unsqueeze, right, 1) : right)
                                    : product(as_batch(left->ndim == 1 ? OP(unsqueeze, left, 0) : left, batch),
                                              as_batch(right, batch));
  return reshaped(result, (Ints){shape, ndim});
}

// Dimensions are named by their distance from the result's end: batches, then rows, then columns. INNER is summed over.
enum { INNER, COLUMNS, ROWS };

static int role_of_dim(const Tensor *factor, int side, int dim) {
  int distance = factor->ndim - dim;
  bool is_inner = factor->ndim == 1 || distance == (side == LEFT ? 1 : 2);
  return is_inner ? INNER : distance;
}

static bool split_matmul(Call *call) {
  int leader = is_split(ARG(LEFT)) ? LEFT : RIGHT, other = LEFT + RIGHT - leader;
  Split split = ARG(leader)->split, others = {split.partition, NO_DIM};
  int role = role_of_dim(ARG(leader), leader, split.dim);
  for (int d = 0; d < ARG(other)->ndim; d++) {
    others.dim = role_of_dim(ARG(other), other, d) == role ? d : others.dim;
  }
  int64_t size = others.dim == NO_DIM ? split.partition->size : whole_size(ARG(other), others.dim);
  bool is_own = (ARG(other)->sources & FROM_OWN_ROWS) && size == split.partition->share;
  if (size != split.partition->size && !is_own && (role == INNER || split.partition->size == 1)) {
    return false;
  }
  if (role == INNER) {
    before_split_collective();
  }
  align_argument(call, other, others);
  run_on_shares(call, split);
  Tensor *result = call->results[0].tensor;
  if (role == INNER) {
    Tensor *wide = OP(to, result, dtype_for_arithmetic(result->dtype));
    return give_result(call, OP(to, all_reduce_shares(wide, REDUCE_OP_SUM, split.partition), result->dtype));
  }
  // A vector gives the result no rows, or no columns.
  int missing = (role > ROWS && ARG(LEFT)->ndim == 1) + (role > COLUMNS && ARG(RIGHT)->ndim == 1);
  return mark_results(call, (Split){split.partition, result->ndim - role + missing});
}

OPERATOR(matmul, DDP_AS_METHOD, "Tensor input, Tensor other",
         "The matrix product. A vector counts as a row or a column, and leading dimensions broadcast.",
         .flags = OP_AUTOCAST_BFLOAT16, .composite = matmul_composite, .split = split_matmul);

static Tensor *bmm_composite(Call *call) {
  const Tensor *left = call->args[LEFT].tensor, *right = call->args[RIGHT].tensor;
  REQUIRE(left->ndim == 3 && right->ndim == 3 && left->shape[0] == right->shape[0],
          "takes shapes (B, M, K) and (B, K, N), not %s and %s; matmul takes other ranks, and broadcasts",
          ints_text(shape_of(left)), ints_text(shape_of(right)));
  return matmul_composite(call);
}

OPERATOR(bmm, DDP_AS_METHOD, "Tensor input, Tensor mat2", "Multiplies matrices (B, M, K) by matrices (B, K, N).",
         .flags = OP_AUTOCAST_BFLOAT16, .composite = bmm_composite, .split = split_matmul);

static Tensor *linear_forward(Call *call) {
  Tensor *input = call->args[LEFT].tensor, *weight = call->args[RIGHT].tensor;
  Form form = form_of(input);
  form.shape[form.ndim - 1] = weight->shape[0];
  Tensor *output = tensor_empty(form_shape(&form), input->dtype, call->device);
  if (output->numel > 0) {
    multiply(output, factor_of(as_rows(input), false), factor_of(weight, true), call->args[BIAS].tensor);
  }
  save_factors(call);
  return output;
}

// Both from one pass over `grad`, if the back end has it and no graph is wanted.
static bool give_weight_and_bias(const Backward *back, Tensor *grad) {
  const MatmulKernels *kernels = backend_for(grad->device)->matmul;
  if (!kernels->multiply_and_sum || modes.grad_enabled || !needs(back, RIGHT) || !needs(back, BIAS) ||
      grad->numel == 0 || grad->dtype != dtype_for_arithmetic(grad->dtype) || !matrix_is_row_major(&grad->array)) {
    return false;
  }
  Tensor *weight_grad = tensor_empty(input_shape(back, RIGHT), grad->dtype, grad->device);
  Tensor *bias_grad = tensor_empty(input_shape(back, BIAS), grad->dtype, grad->device);
  Array output = batch_of(weight_grad, false), left = batch_of(grad, true);
  Array right = factor_of(as_rows(saved(back, LEFT)), false);
  kernels->multiply_and_sum(&output, &bias_grad->array, &left, &right);
  GIVE(back, BIAS, bias_grad);
  GIVE(back, RIGHT, weight_grad);
  return true;
}

static void linear_backward(const Backward *back) {
  Tensor *grad = as_rows(back->grad);
  if (!give_weight_and_bias(back, grad)) {
    GIVE(back, BIAS, grad);
    GIVE(back, RIGHT, OP(_matmul, grad, as_rows(saved(back, LEFT)), YES, NO, autocast_widens(back, RIGHT)));
  }
  GIVE(back, LEFT,
       reshaped(OP(_matmul, grad, saved(back, RIGHT), NO, NO, autocast_widens(back, LEFT)), input_shape(back, LEFT)));
}

OPERATOR(_linear, INTERNAL, "Tensor input, Tensor weight, Tensor? bias", "The usual case of linear, as one step.",
         .forward = linear_forward, .backward = linear_backward);

static Tensor *linear_composite(Call *call) {
  Tensor *input = call->args[LEFT].tensor, *weight = call->args[RIGHT].tensor, *bias = call->args[BIAS].tensor;
  // A weight that is stored in 16 bits serves float32 inputs too. The CPU's kernels convert it as they read it.
  bool widens = input->dtype == DTYPE_FLOAT32 && input->ndim > 0 && weight->ndim > 0 && dtype_size(weight->dtype) == 2;
  if (widens) {
    bias = bias && bias->dtype == weight->dtype ? OP(to, bias, input->dtype) : bias;
  } else {
    require_factors(input, weight);
  }
  REQUIRE(weight->ndim <= 2, "weight must have shape (out_features, in_features), not %s", ints_text(shape_of(weight)));
  int64_t features = size_from_end(weight, 1);
  REQUIRE(size_from_end(input, 1) == features, "input %s has %" PRId64 " features, but weight %s takes %" PRId64,
          ints_text(shape_of(input)), size_from_end(input, 1), ints_text(shape_of(weight)), features);
  bool is_usual = weight->ndim == 2 && features > 0;
  if (bias) {
    require_dtype(bias, input->dtype, "bias");
    int64_t outputs = size_from_end(weight, 2);
    REQUIRE(size_from_end(bias, 1) == outputs || size_from_end(bias, 1) == 1,
            "bias has shape %s, but weight %s makes %" PRId64 " features", ints_text(shape_of(bias)),
            ints_text(shape_of(weight)), outputs);
    is_usual = is_usual && ints_equal(shape_of(bias), INTS(outputs));
  }
  if (widens && !(is_usual && call->device == DEVICE_CPU)) {
    weight = OP(to, weight, input->dtype);
  }
  if (is_usual) {
    return OP(_linear, input, weight, bias);
  }
  Tensor *output = OP(matmul, input, OP(t, weight));
  return bias ? OP(add, output, bias) : output;
}

static bool split_linear(Call *call) {
  if (split_rows(call, last_dims(ARG(LEFT), 1))) {
    return true;
  }
  if (is_split(ARG(RIGHT)) && !ARG(BIAS) && ARG(RIGHT)->ndim == 2 && ARG(RIGHT)->dtype == ARG(LEFT)->dtype) {
    modes.placement = ON_WHOLE;
    return give_result(call, OP(matmul, ARG(LEFT), OP(t, ARG(RIGHT))));
  }
  return false;
}

OPERATOR(linear, DDP_AS_FUNCTIONAL, "Tensor input, Tensor weight, Tensor? bias",
         "Multiplies the last dimension by the transposed weight, and adds the bias.", .flags = OP_AUTOCAST_BFLOAT16,
         .composite = linear_composite, .split = split_linear);

static Tensor *checked_matmul(const Call *call, int ndim, int other_ndim, const char *other) {
  require_ndim(ARG(0), ndim, "input");
  require_ndim(ARG(1), other_ndim, other);
  return OP(matmul, ARG(0), ARG(1));
}

static Tensor *outer_product(const Call *call) {
  require_ndim(ARG(0), 1, "input");
  require_ndim(ARG(1), 1, "vec2");
  return OP(mul, OP(unsqueeze, ARG(0), 1), ARG(1));
}

SHORTHAND_OPERATOR(mm, "Tensor input, Tensor mat2", "The product of two matrices.", checked_matmul(call, 2, 2, "mat2"),
                   .flags = OP_ANY_DEVICES | OP_AUTOCAST_BFLOAT16, .split = split_matmul);
SHORTHAND_OPERATOR(mv, "Tensor input, Tensor vec", "The product of a matrix and a vector.",
                   checked_matmul(call, 2, 1, "vec"), .flags = OP_ANY_DEVICES | OP_AUTOCAST_BFLOAT16,
                   .split = split_matmul);
SHORTHAND_OPERATOR(dot, "Tensor input, Tensor other", "The inner product of two vectors.",
                   checked_matmul(call, 1, 1, "other"), .flags = OP_ANY_DEVICES | OP_AUTOCAST_WIDEST,
                   .split = split_matmul);
SHORTHAND_OPERATOR(outer, "Tensor input, Tensor vec2", "The outer product of two vectors.", outer_product(call),
                   .flags = OP_ANY_DEVICES, .split = split_decomposes);
