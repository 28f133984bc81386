// The cross entropy of a linear layer's logits, of which only a block of rows exists at a time.
//
// The gradient of a sum of losses is known but for one factor. So where the losses are added up, forward finds it while
// it has each block, and no logit is computed twice. The CPU leaves ignored rows out first. A GPU would have to be
// waited for to count them, so there they become zeros.
#include <inttypes.h>

#include "backend/cross_entropy.h"
#include "backend/matmul.h"
#include "dispatch/autocast.h"
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"
#include "ops/loss/class_losses.h"

// The first three take gradients.
enum { INPUT, MATRIX, BIAS, LABELS, CLASS_WEIGHTS, IGNORED, SMOOTHING, IS_SUMMED };

// An ignored row may hold anything, even NaN.
static Tensor *without_ignored_rows(Tensor *input, Tensor *labels, Value ignored) {
  return OP(masked_fill, input, OP(unsqueeze, OP(eq, labels, ignored), 1), 0);
}

static Tensor *reference(Call *call) {
  const Value *args = call->args;
  Tensor *input = without_ignored_rows(ARG(INPUT), ARG(LABELS), args[IGNORED]);
  Tensor *logits = OP(linear, input, args[MATRIX], args[BIAS]);
  Tensor *losses = OP(_cross_entropy, logits, args[LABELS], args[CLASS_WEIGHTS], args[IGNORED], args[SMOOTHING], YES);
  return args[IS_SUMMED].integer ? OP(sum, losses) : losses;
}

// ---- The fused form ----

// One pass over the rows that count.
typedef struct Pass {
  const Value *args;
  Tensor *inputs[CLASS_WEIGHTS + 1];
  Tensor *losses;          // Of all rows; zeros at first.
  Tensor *losses_grad;     // Of all rows; NULL if no gradient is wanted.
  Tensor *grads[BIAS + 1]; // NULL for those that are not wanted. Zeros at first, but for the matrix's.
} Pass;

// A block's logits take no more memory than the matrix, unless both are small. Fewer rows would not pay for a pass over
// the matrix.
static int64_t rows_in_block(const Tensor *matrix, int64_t rows) {
  enum { MOST_ROWS_ON_CPU = 512, MOST_ROWS_ON_GPU = 2048, FEWEST_LOGITS = 1 << 13 };
  int64_t most = matrix->device == DEVICE_CPU ? MOST_ROWS_ON_CPU : MOST_ROWS_ON_GPU;
  most = matrix->shape[1] < most ? matrix->shape[1] : most;
  most = most * matrix->shape[0] < FEWEST_LOGITS ? FEWEST_LOGITS / matrix->shape[0] : most;
  int64_t blocks = (rows + most - 1) / most;
  return blocks ? (rows + blocks - 1) / blocks : 1;
}

// The back ends' products do not add to their result, so each goes through a slice that stays in the CPU's cache.
static void add_matrix_grad(Tensor *total, Tensor *logits_grad, Tensor *input) {
  enum { SLICE_ON_CPU = 1 << 20, SLICE_ON_GPU = 1 << 26 };
  bool is_on_cpu = total->device == DEVICE_CPU, is_wide = is_on_cpu && total->dtype != input->dtype;
  int64_t classes = (is_on_cpu ? SLICE_ON_CPU : SLICE_ON_GPU) / total->shape[1] + 1;
  for (int64_t first = 0; first < total->shape[0]; first += classes) {
    size_t mark = pool_mark();
    Tensor *slice = block_of(total, 0, first, classes);
    Tensor *term = OP(_matmul, block_of(logits_grad, 1, first, classes), input, YES, NO, is_wide);
    run_map(FORMULA_add, total->dtype, slice, TENSORS(slice, term));
    pool_drain(mark);
  }
}

// The first block's product needs no zeros to be added to, which spares two passes over the matrix.
static void start_matrix_grad(Tensor *total, Tensor *logits_grad, Tensor *input) {
  if (total->dtype != input->dtype) {
    run_fill(total, 0);
    add_matrix_grad(total, logits_grad, input);
    return;
  }
  int64_t rows = input->shape[0], classes = total->shape[0], width = total->shape[1];
  Array output = {total->data, total->dtype, 3, {1, classes, width}, {classes * width, width, 1}};
  Array left = {logits_grad->data, total->dtype, 3, {1, classes, rows}, {0, 1, classes}};
  Array right = {as_contiguous(input)->data, total->dtype, 3, {1, rows, width}, {0, width, 1}};
  backend_for(total->device)->matmul->multiply(&output, &left, &right, NULL);
}

static void run_block(const Pass *pass, Tensor *rows, bool is_first) {
  Tensor *const *inputs = pass->inputs, *const *grads = pass->grads;
  const CrossEntropyKernels *kernels = backend_for(rows->device)->cross_entropy;
  Tensor *input = OP(index_select, inputs[INPUT], 0, rows);
  Tensor *labels = as_contiguous(OP(index_select, inputs[LABELS], 0, rows));
  if (rows->device != DEVICE_CPU) {
    input = without_ignored_rows(input, labels, pass->args[IGNORED]);
  }
  Tensor *logits = as_contiguous(OP(_linear, input, inputs[MATRIX], inputs[BIAS]));
  Tensor *losses = tensor_empty(INTS(rows->numel), pass->losses->dtype, rows->device);
  CrossEntropy loss = {.scores = &logits->array,
                       .labels = &labels->array,
                       .weight = array_or_null(as_contiguous(inputs[CLASS_WEIGHTS])),
                       .normalizers = &tensor_empty(INTS(rows->numel, 2), losses->dtype, rows->device)->array,
                       .ignored = pass->args[IGNORED].integer,
                       .smoothing = pass->args[SMOOTHING].number};
  kernels->forward(&losses->array, &loss);
  OP(index_copy_, pass->losses, 0, rows, losses);
  if (!pass->losses_grad) {
    return;
  }
  Tensor *logits_grad = logits;
  kernels->backward(&logits_grad->array, &as_contiguous(OP(index_select, pass->losses_grad, 0, rows))->array, &loss);
  if (grads[INPUT]) {
    OP(index_copy_, grads[INPUT], 0, rows, OP(_matmul, logits_grad, inputs[MATRIX], NO, NO));
  }
  if (grads[MATRIX]) {
    (is_first ? start_matrix_grad : add_matrix_grad)(grads[MATRIX], logits_grad, input);
  }
  if (grads[BIAS]) {
    run_map(FORMULA_add, grads[BIAS]->dtype, grads[BIAS], TENSORS(grads[BIAS], OP(sum, logits_grad, 0)));
  }
}

static void run_pass(Pass *pass) {
  Tensor *labels = pass->inputs[LABELS], *matrix = pass->inputs[MATRIX];
  pass->losses = new_zeros(shape_of(labels), dtype_for_arithmetic(matrix->dtype), labels->device);
  Tensor *counted = labels->device == DEVICE_CPU ? OP(_true_positions, OP(ne, labels, pass->args[IGNORED]))
                                                 : OP(arange, 1, labels->numel, 1, DTYPE_INT64, labels->device);
  for (int64_t first = 0, length = rows_in_block(matrix, counted->numel); first < counted->numel; first += length) {
    size_t mark = pool_mark();
    run_block(pass, block_of(counted, 0, first, length), first == 0);
    pool_drain(mark);
  }
  if (counted->numel == 0 && pass->grads[MATRIX]) {
    run_fill(pass->grads[MATRIX], 0);
  }
}

// The gradients of the matrix and the bias are sums over the blocks.
static void want_grad(Pass *pass, int arg) {
  const Tensor *like = pass->inputs[arg];
  DType dtype = arg == INPUT ? like->dtype : dtype_for_arithmetic(like->dtype);
  pass->grads[arg] = (arg == MATRIX ? tensor_empty : new_zeros)(shape_of(like), dtype, like->device);
}

static bool is_fused(const Call *call) {
  return backend_for(call->device)->cross_entropy && ARG(INPUT)->numel > 0 &&
         !(ARG(CLASS_WEIGHTS) && ARG(CLASS_WEIGHTS)->requires_grad);
}

static Tensor *forward(Call *call) {
  Pass pass = {.args = call->args};
  for (int arg = INPUT; arg <= CLASS_WEIGHTS; arg++) {
    pass.inputs[arg] = ARG(arg);
  }
  bool is_summed = call->args[IS_SUMMED].integer;
  for (int arg = INPUT; is_summed && arg <= BIAS; arg++) {
    if (ARG(arg) && wants_grad(call, arg)) {
      want_grad(&pass, arg);
    }
  }
  if (is_summed && call->recording) {
    pass.losses_grad = tensor_empty(shape_of(ARG(LABELS)), dtype_for_arithmetic(ARG(INPUT)->dtype), call->device);
    run_fill(pass.losses_grad, 1);
  }
  run_pass(&pass);
  for (int arg = INPUT; arg <= BIAS; arg++) {
    save(call, arg, pass.grads[arg]);
  }
  return is_summed ? OP(sum, pass.losses) : pass.losses;
}

static void backward(const Backward *back) {
  if (back->args[IS_SUMMED].integer) {
    for (int arg = INPUT; arg <= BIAS; arg++) {
      GIVE(back, arg, OP(mul, saved(back, arg), back->grad));
    }
    return;
  }
  Pass pass = {.args = back->args, .losses_grad = back->grad};
  for (int arg = INPUT; arg <= CLASS_WEIGHTS; arg++) {
    pass.inputs[arg] = saved_arg(back, arg);
    if (arg <= BIAS && needs(back, arg)) {
      want_grad(&pass, arg);
    }
  }
  run_pass(&pass);
  for (int arg = INPUT; arg <= BIAS; arg++) {
    GIVE(back, arg, pass.grads[arg]);
  }
}

OPERATOR(_linear_cross_entropy, INTERNAL,
         "Tensor input, Tensor matrix, Tensor? bias, Tensor labels, Tensor? class_weights, Int ignored, "
         "Number smoothing, Bool is_summed",
         "The loss of each row's logits, or the sum of those.", .composite = reference, .forward = forward,
         .backward = backward, .is_fused = is_fused);

// ---- What users call ----

enum { LINEAR_WEIGHT = INPUT + 1, TARGET, LINEAR_BIAS, WEIGHT, REDUCTION, IGNORE_INDEX, LABEL_SMOOTHING };

// A call of linear with these arguments, checked, and converted as autocast does. Class weights are not rounded.
static Call linear_call(const Call *call) {
  Tensor *input = ARG(INPUT), *matrix = ARG(LINEAR_WEIGHT), *bias = ARG(LINEAR_BIAS);
  require_real(input, "input");
  REQUIRE(matrix->ndim >= 2 && matrix->shape[0] > 0,
          "linear_weight must have shape (C, in_features), with at least one class, not %s",
          ints_text(shape_of(matrix)));
  REQUIRE(input->ndim > 0 && input->shape[input->ndim - 1] == matrix->shape[matrix->ndim - 1],
          "input %s and linear_weight %s must have the same last size", ints_text(shape_of(input)),
          ints_text(shape_of(matrix)));
  Call linear = {.op = OP_NAMED(linear), .arg_count = BIAS + 1, .device = call->device};
  linear.args[INPUT] = call->args[INPUT];
  linear.args[MATRIX] = call->args[LINEAR_WEIGHT];
  linear.args[BIAS] = call->args[LINEAR_BIAS];
  if (autocast_is_on) {
    autocast_arguments(&linear);
  }
  require_dtype(linear.args[MATRIX].tensor, linear.args[INPUT].tensor->dtype, "linear_weight");
  if (bias) {
    require_dtype(linear.args[BIAS].tensor, linear.args[INPUT].tensor->dtype, "linear_bias");
    require_shape(bias, (Ints){matrix->shape, matrix->ndim - 1}, "linear_bias");
  }
  return linear;
}

// Probabilities, or several predictions for each row, are as large as the logits, or have no use for a large
// vocabulary.
static bool needs_all_logits(const Call *call) {
  return dtype_is_real(ARG(TARGET)->dtype) || ARG(LINEAR_WEIGHT)->ndim != 2;
}

static Tensor *all_logits(const Call *call) {
  Tensor *input = ARG(INPUT), *matrix = ARG(MATRIX);
  REQUIRE(input->ndim <= 2, "input must have shape (N, in_features) or (in_features) for such a target, not %s",
          ints_text(shape_of(input)));
  Tensor *logits = OP(linear, input, OP(flatten, matrix, 0, -2), ARG(BIAS) ? OP(flatten, ARG(BIAS)) : NULL);
  return OP(unflatten, logits, -1, ((Ints){matrix->shape, matrix->ndim - 1}));
}

static Tensor *linear_cross_entropy_composite(Call *call) {
  const Value *args = call->args;
  double smoothing = args[LABEL_SMOOTHING].number;
  REQUIRE(smoothing >= 0 && smoothing <= 1, "label_smoothing must be from 0 to 1, not %g", smoothing);
  Call linear = linear_call(call);
  Tensor *input = linear.args[INPUT].tensor, *matrix = linear.args[MATRIX].tensor;
  Form form = form_of(input);
  form.ndim--;
  form.dtype = autocast_is_on ? dtype_for_arithmetic(input->dtype) : input->dtype;
  if (needs_all_logits(call)) {
    return OP(cross_entropy, OP(to, all_logits(&linear), form.dtype), args[TARGET], args[WEIGHT], args[IGNORE_INDEX],
              args[REDUCTION], smoothing);
  }
  REQUIRE(ints_equal(shape_of(ARG(TARGET)), form_shape(&form)),
          "target has shape %s, but input %s needs labels of shape %s", ints_text(shape_of(ARG(TARGET))),
          ints_text(shape_of(input)), ints_text(form_shape(&form)));
  int64_t ignored = args[IGNORE_INDEX].integer;
  Tensor *labels = checked_labels(ARG(TARGET), matrix->shape[0], ignored);
  Tensor *class_weights = checked_class_weights(ARG(WEIGHT), matrix->shape[0], input->dtype);
  Tensor *losses =
      OP(_linear_cross_entropy, OP(reshape, input, INTS(labels->numel, matrix->shape[1])), matrix, linear.args[BIAS],
         labels, class_weights, ignored, smoothing, (bool)(args[REDUCTION].integer != NONE));
  Tensor *count = takes_mean(args[REDUCTION]) ? total_label_weight(labels, ignored, class_weights) : NULL;
  return reduce_class_losses(losses, count, args[REDUCTION], &form);
}

static bool split_linear_loss(Call *call) {
  const Tensor *input = ARG(INPUT), *target = ARG(TARGET);
  Split split = is_split(input) ? input->split : target->split;
  if (!split.partition || split.dim >= input->ndim - 1 ||
      !(needs_all_logits(call) || target->ndim == input->ndim - 1)) {
    return false;
  }
  for (int arg = LINEAR_WEIGHT; arg <= WEIGHT; arg++) {
    if (arg != TARGET) {
      align_argument(call, arg, (Split){NULL, NO_DIM});
    }
  }
  if (needs_all_logits(call)) {
    return split_decomposes(call);
  }
  align_argument(call, INPUT, split);
  align_argument(call, TARGET, split);
  return run_loss_on_shares(call, REDUCTION, split);
}

OPERATOR(linear_cross_entropy, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias, Tensor? weight, " LOSS_REDUCTION
         ", Int ignore_index = -100, Number label_smoothing = 0",
         "cross_entropy of linear(input, linear_weight, linear_bias), with the logits of only a few rows at a time.",
         .composite = linear_cross_entropy_composite, .split = split_linear_loss);
