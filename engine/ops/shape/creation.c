#include "ops/shape/creation.h"

#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "dispatch/signature.h"

static const Value *options_of(const Call *call) { return call->args + signature_device_position(call->op) - 1; }

static DType chosen_dtype(const Call *call, DType fallback) {
  const Value *options = options_of(call);
  DType dtype = is_given(options[0]) ? (DType)options[0].integer : fallback;
  REQUIRE(!options[2].integer || dtype_is_real(dtype), "only a floating-point tensor can require a gradient, not %s",
          dtype_name(dtype));
  return dtype;
}

static Device chosen_device(const Call *call, Device fallback) {
  return is_given(options_of(call)[1]) ? (Device)options_of(call)[1].integer : fallback;
}

Tensor *creation_empty(const Call *call, Ints shape, DType fallback) {
  Tensor *tensor = tensor_empty(shape, chosen_dtype(call, fallback), chosen_device(call, device_default()));
  tensor->requires_grad = options_of(call)[2].integer;
  return tensor;
}

Tensor *creation_empty_like(const Call *call) {
  const Tensor *model = call->args[0].tensor;
  Tensor *tensor = tensor_empty_ordered(shape_of(model), chosen_dtype(call, model->dtype),
                                        chosen_device(call, model->device), model);
  tensor->requires_grad = options_of(call)[2].integer;
  return tensor;
}

static void require_fits(const Call *call, double number, const char *argument) {
  if (!is_given(options_of(call)[0])) {
    require_fits_default_dtype(number, argument);
  }
}

static Tensor *filled(Tensor *tensor, double value) {
  run_fill(tensor, value);
  return tensor;
}

static Tensor *empty_forward(Call *call) { return creation_empty(call, ints_of(call->args[0]), DTYPE_FLOAT32); }
static Tensor *zeros_forward(Call *call) { return filled(empty_forward(call), 0); }
static Tensor *ones_forward(Call *call) { return filled(empty_forward(call), 1); }
static Tensor *empty_like_forward(Call *call) { return creation_empty_like(call); }
static Tensor *zeros_like_forward(Call *call) { return filled(creation_empty_like(call), 0); }
static Tensor *ones_like_forward(Call *call) { return filled(creation_empty_like(call), 1); }

OPERATOR(empty, DDP_AS_FUNCTION, "Shape... size, " CREATION_OPTIONS, "A tensor whose elements are not set.",
         .forward = empty_forward);
OPERATOR(zeros, DDP_AS_FUNCTION, "Shape... size, " CREATION_OPTIONS, "A tensor of zeros.", .forward = zeros_forward);
OPERATOR(ones, DDP_AS_FUNCTION, "Shape... size, " CREATION_OPTIONS, "A tensor of ones.", .forward = ones_forward);
OPERATOR(empty_like, DDP_AS_FUNCTION, "Tensor input, " CREATION_OPTIONS, "Like input, with its elements not set.",
         .flags = OP_TAKES_DEFERRED, .forward = empty_like_forward, .split = split_like_input);
OPERATOR(zeros_like, DDP_AS_FUNCTION, "Tensor input, " CREATION_OPTIONS, "Zeros, like input.",
         .flags = OP_TAKES_DEFERRED, .forward = zeros_like_forward, .split = split_like_input);
OPERATOR(ones_like, DDP_AS_FUNCTION, "Tensor input, " CREATION_OPTIONS, "Ones, like input.", .flags = OP_TAKES_DEFERRED,
         .forward = ones_like_forward, .split = split_like_input);

static Tensor *filled_from(Tensor *tensor, Tensor *value) {
  require_ndim(value, 0, "fill_value");
  require_representable(value, tensor->dtype, "fill_value");
  run_copy(tensor, value);
  return tensor;
}

static Tensor *full_forward(Call *call) {
  Tensor *value = call->args[1].tensor;
  if (value->numel == 1 && (value->is_number || !dtype_is_real(value->dtype)) && !is_given(options_of(call)[0])) {
    require_fits_default_dtype(read_number(value), "fill_value");
  }
  DType fallback = value->dtype == DTYPE_BOOL ? DTYPE_BOOL : DTYPE_FLOAT32;
  return filled_from(creation_empty(call, ints_of(call->args[0]), fallback), value);
}

static Tensor *full_like_forward(Call *call) { return filled_from(creation_empty_like(call), call->args[1].tensor); }

OPERATOR(full, DDP_AS_FUNCTION, "Shape size, Operand fill_value, " CREATION_OPTIONS,
         "A tensor of one value: float32, or bool for a boolean.", .forward = full_forward);
OPERATOR(full_like, DDP_AS_FUNCTION, "Tensor input, Operand fill_value, " CREATION_OPTIONS, "One value, like input.",
         .flags = OP_TAKES_DEFERRED, .forward = full_like_forward, .split = split_like_input);

static Tensor *counted(Tensor *tensor, double first, double step) {
  if (tensor->numel) {
    backend_for(tensor->device)->arange(&tensor->array, first, step);
  }
  return tensor;
}

static Tensor *arange_forward(Call *call) {
  bool has_both = is_given(call->args[0]) && is_given(call->args[1]);
  REQUIRE(is_given(call->args[0]) || is_given(call->args[1]), "give the last value");
  double first = has_both ? call->args[0].number : 1;
  double last = call->args[is_given(call->args[1])].number, step = call->args[2].number;
  REQUIRE(isfinite(first) && isfinite(last) && isfinite(step) && step != 0, "cannot count from %g to %g in steps of %g",
          first, last, step);
  bool is_whole = first == floor(first) && last == floor(last) && step == floor(step);
  // Rounding must not lose the last value of arange(0, 0.3, 0.1).
  double steps = floor((last - first) / step * (is_whole ? 1 : 1 + 1e-12));
  REQUIRE(steps < 0x1p58, "counting from %g to %g in steps of %g gives too many values", first, last, step);
  if (!is_whole) {
    require_fits(call, first, "start");
    require_fits(call, last, "end");
  }
  int64_t count = steps < 0 ? 0 : (int64_t)steps + 1;
  return counted(creation_empty(call, INTS(count), is_whole ? DTYPE_INT64 : DTYPE_FLOAT32), first, step);
}

OPERATOR(arange, DDP_AS_FUNCTION, "Number? start, Number? end, Number step = 1, " CREATION_OPTIONS,
         "Counts from start to end, both included; arange(n) is 1..n. Whole numbers give int64.",
         .forward = arange_forward);

static Tensor *linspace_forward(Call *call) {
  double first = call->args[0].number, last = call->args[1].number;
  int64_t count = call->args[2].integer;
  require_fits(call, first, "start");
  require_fits(call, last, "end");
  Tensor *result = creation_empty(call, INTS(count), DTYPE_FLOAT32);
  counted(result, first, count > 1 ? (last - first) / (double)(count - 1) : 0);
  if (count > 1) {
    run_fill(tensor_window(result, NO_INTS, NO_INTS, count - 1), last);
  }
  return result;
}

OPERATOR(linspace, DDP_AS_FUNCTION, "Number start, Number end, Int steps, " CREATION_OPTIONS,
         "Evenly spaced values from start to end.", .forward = linspace_forward);

static Tensor *logspace_forward(Call *call) {
  Tensor *result = creation_empty(call, INTS(call->args[2].integer), DTYPE_FLOAT32);
  Tensor *powers = OP(linspace, call->args[0], call->args[1], call->args[2], DTYPE_FLOAT64, result->device);
  run_map(FORMULA_pow, DTYPE_FLOAT64, result, TENSORS(tensor_number(call->args[3].number), powers));
  return result;
}

OPERATOR(logspace, DDP_AS_FUNCTION, "Number start, Number end, Int steps, Number base = 10, " CREATION_OPTIONS,
         "The base to evenly spaced powers from start to end.", .forward = logspace_forward);

// The columns of a row that lie in the triangle, from 0, and without `end`.
static void triangle_row(const Call *call, int64_t row, int64_t *start, int64_t *end) {
  bool is_lower = call->op == OP_NAMED(tril_indices);
  int64_t columns = call->args[1].integer, edge = row + call->args[2].integer + is_lower;
  edge = edge < 0 ? 0 : edge > columns ? columns : edge;
  *start = is_lower ? 0 : edge;
  *end = is_lower ? edge : columns;
}

static Tensor *triangle_indices_forward(Call *call) {
  int64_t rows = call->args[0].integer, columns = call->args[1].integer, offset = call->args[2].integer;
  REQUIRE(rows >= 0 && columns >= 0 && rows <= 1 << 24 && columns <= 1 << 24 && offset > -INT32_MAX &&
              offset < INT32_MAX,
          "row and col must be from 0 to 2^24, and offset within 2^31");
  int64_t count = 0, start = 0, end = 0;
  for (int64_t row = 0; row < rows; row++) {
    triangle_row(call, row, &start, &end);
    count += end - start;
  }
  Tensor *result = creation_empty(call, INTS(2, count), DTYPE_INT64),
         *listed = tensor_empty(INTS(2, count), DTYPE_INT64, DEVICE_CPU);
  int64_t *next = listed->data;
  for (int64_t row = 0; row < rows; row++) {
    for (triangle_row(call, row, &start, &end); start < end; start++, next++) {
      next[0] = row + 1;
      next[count] = start + 1;
    }
  }
  run_copy(result, listed);
  return result;
}

OPERATOR(tril_indices, DDP_AS_FUNCTION, "Int row, Int col, Int offset = 0, " CREATION_OPTIONS,
         "The rows and the columns, from 1, of what tril keeps: shape (2, N).", .forward = triangle_indices_forward);
OPERATOR(triu_indices, DDP_AS_FUNCTION, "Int row, Int col, Int offset = 0, " CREATION_OPTIONS,
         "The rows and the columns, from 1, of what triu keeps: shape (2, N).", .forward = triangle_indices_forward);

static Tensor *scalar_tensor_composite(Call *call) {
  return OP(full, NO_INTS, tensor_number(call->args[0].number), call->args[1], call->args[2], call->args[3]);
}

OPERATOR(scalar_tensor, DDP_AS_FUNCTION, "Number s, " CREATION_OPTIONS, "A tensor of no dimensions.",
         .composite = scalar_tensor_composite);

static Tensor *eye_forward(Call *call) {
  int64_t rows = call->args[0].integer, columns = is_given(call->args[1]) ? call->args[1].integer : rows;
  Tensor *result = filled(creation_empty(call, INTS(rows, columns), DTYPE_FLOAT32), 0);
  run_fill(tensor_window(result, INTS(rows < columns ? rows : columns), INTS(columns + 1), 0), 1);
  return result;
}

OPERATOR(eye, DDP_AS_FUNCTION, "Int n, Int? m, " CREATION_OPTIONS, "Ones on the diagonal, and zeros elsewhere.",
         .forward = eye_forward);

static Tensor *set_default_device_forward(Call *call) {
  device_set_default(is_given(call->args[0]) ? call->device : DEVICE_CPU);
  return NULL;
}

OPERATOR(set_default_device, DDP_AS_FUNCTION, "Device? device", "Where new tensors go when no device is named.",
         .forward = set_default_device_forward);

static Tensor *get_default_device_forward(Call *call) {
  add_result(call, value_from_text(device_name(device_default())));
  return NULL;
}

OPERATOR(get_default_device, DDP_AS_FUNCTION, "", "Where new tensors go when no device is named.",
         .forward = get_default_device_forward);

static Tensor *new_empty_forward(Call *call) {
  Tensor *tensor =
      tensor_empty(ints_of(call->args[1]), chosen_dtype(call, ARG(0)->dtype), chosen_device(call, ARG(0)->device));
  tensor->requires_grad = options_of(call)[2].integer;
  return tensor;
}

OPERATOR(new_empty, DDP_AS_METHOD, "Tensor input, Shape... size, " CREATION_OPTIONS,
         "A tensor of the input's dtype and device, whose elements are not set.",
         .flags = OP_ANY_DEVICES | OP_TAKES_DEFERRED, .forward = new_empty_forward, .split = split_ignores);

static Tensor *filled_like(const Call *call, Value fill, const Value *options) {
  return OP(full, call->args[1], fill, is_given(options[0]) ? options[0] : value_from_integer(ARG(0)->dtype),
            is_given(options[1]) ? options[1] : value_from_integer(ARG(0)->device), options[2]);
}

SHORTHAND_OPERATOR(new_zeros, "Tensor input, Shape... size, " CREATION_OPTIONS,
                   "Zeros of the input's dtype and device.", filled_like(call, value_from_integer(0), call->args + 2),
                   .flags = OP_ANY_DEVICES | OP_TAKES_DEFERRED, .split = split_ignores);
SHORTHAND_OPERATOR(new_ones, "Tensor input, Shape... size, " CREATION_OPTIONS, "Ones of the input's dtype and device.",
                   filled_like(call, value_from_integer(1), call->args + 2),
                   .flags = OP_ANY_DEVICES | OP_TAKES_DEFERRED, .split = split_ignores);
SHORTHAND_OPERATOR(new_full, "Tensor input, Shape size, Operand fill_value, " CREATION_OPTIONS,
                   "One value, in the input's dtype and device.", filled_like(call, call->args[2], call->args + 3),
                   .flags = OP_ANY_DEVICES | OP_TAKES_DEFERRED, .split = split_ignores);
