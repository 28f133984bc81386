// Clipping the gradients of a list of parameters, dense or sparse, without reading from a GPU.
#include <math.h>

#include "backend/optimizers.h"
#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/sparse/sparse.h"

static Tensors gradients_of(Value parameters) {
  Tensor **grads = pool_allocate((size_t)parameters.count, sizeof(Tensor *));
  int count = 0;
  for (int i = 0; i < parameters.count; i++) {
    if (parameters.tensors[i]->grad) {
      grads[count] = parameters.tensors[i]->grad;
      storage_wait(grads[count++]->storage);
    }
  }
  return (Tensors){grads, count};
}

// Lists the gradients' memory for kernels that take it all at once. Returns 0 if their device has no such kernels, or
// if they differ in dtype or device, or have gaps.
static int list_spans(Tensors grads, GradientSpan **spans) {
  if (grads.count == 0 || !backend_for(grads.at[0]->device)->optimizers->sum_squares) {
    return 0;
  }
  *spans = pool_allocate((size_t)grads.count, sizeof(GradientSpan));
  int count = 0;
  for (int i = 0; i < grads.count; i++) {
    const Tensor *values = stored_values(grads.at[i]);
    if (values->dtype != grads.at[0]->dtype || values->device != grads.at[0]->device || !tensor_is_dense(values)) {
      return 0;
    }
    if (values->numel) {
      (*spans)[count++] = (GradientSpan){values->data, values->numel};
    }
  }
  return count;
}

// Writes sum(|values| ^ p), or for an infinite p the largest |value|, into a float64 scalar.
static void measure(Tensor *share, Tensor *values, double p) {
  DType dtype = dtype_for_arithmetic(values->dtype);
  Tensor *powers = tensor_empty_like(values, dtype);
  if (p == 2) {
    run_map(FORMULA_mul, dtype, powers, TENSORS(values, values));
  } else {
    run_map(FORMULA_abs, dtype, powers, TENSORS(values));
  }
  if (p != 1 && p != 2 && !isinf(p)) {
    run_map(FORMULA_pow, dtype, powers, TENSORS(powers, tensor_number(p)));
  }
  powers = on_device(powers, share->device);
  Array output = share->array;
  output.ndim = powers->ndim;
  for (int d = 0; d < powers->ndim; d++) {
    output.shape[d] = 1;
  }
  backend_for(share->device)->reduce(isinf(p) ? REDUCE_MAX : REDUCE_SUM, &output, &powers->array, 1);
}

// On the CPU, the powers of one piece stay in the cache until they are summed.
static void measure_in_pieces(Tensor *share, Tensor *values, double p) {
  enum { PIECE = 1 << 16 };
  if (values->device != DEVICE_CPU || values->numel <= PIECE || !tensor_is_dense(values)) {
    measure(share, values, p);
    return;
  }
  Tensor *parts = tensor_empty(INTS((values->numel + PIECE - 1) / PIECE), DTYPE_FLOAT64, DEVICE_CPU);
  for (int64_t i = 0, left = values->numel; left > 0; i++, left -= PIECE) {
    size_t mark = pool_mark();
    Tensor *piece = tensor_window(values, INTS(left < PIECE ? left : PIECE), INTS(1), i * PIECE);
    measure(tensor_window(parts, NO_INTS, NO_INTS, i), piece, p);
    pool_drain(mark);
  }
  run_copy(share, isinf(p) ? OP(amax, parts) : OP(sum, parts));
}

static Tensor *combined(Tensor *measures, double p) { return isinf(p) ? OP(amax, measures) : OP(sum, measures); }

// What `measure` gives for all these gradients together.
static Tensor *measure_all(Tensors grads, double p, Device device) {
  GradientSpan *spans = NULL;
  int span_count = p == 2 ? list_spans(grads, &spans) : 0;
  if (span_count) {
    Tensor *total = tensor_empty(NO_INTS, DTYPE_FLOAT64, grads.at[0]->device);
    backend_for(total->device)->optimizers->sum_squares(total->data, grads.at[0]->dtype, spans, span_count);
    return on_device(total, device);
  }
  Tensor *measures = new_zeros(INTS(grads.count ? grads.count : 1), DTYPE_FLOAT64, device);
  for (int i = 0; i < grads.count; i++) {
    size_t mark = pool_mark();
    Tensor *values = stored_values(grads.at[i]);
    if (values->numel) {
      measure_in_pieces(tensor_window(measures, NO_INTS, NO_INTS, i), values, p);
    }
    pool_drain(mark);
  }
  return combined(measures, p);
}

// Split gradients are measured over the ranks, and the others once.
static Tensor *measure_whole(Tensors grads, double p) {
  Tensor **shares = pool_allocate((size_t)grads.count, sizeof(Tensor *));
  Tensor **others = pool_allocate((size_t)grads.count, sizeof(Tensor *));
  int share_count = 0, other_count = 0;
  for (int i = 0; i < grads.count; i++) {
    *(is_split(grads.at[i]) ? &shares[share_count++] : &others[other_count++]) = grads.at[i];
  }
  Device device = grads.at[0]->device;
  if (share_count == 0) {
    return measure_all(grads, p, device);
  }
  before_split_collective();
  Tensor *own = OP(unsqueeze, measure_all((Tensors){shares, share_count}, p, device), 0);
  Tensor *common = OP(unsqueeze, measure_all((Tensors){others, other_count}, p, device), 0);
  return combined(OP(cat, TENSORS(OP(_gather_collective, own, 0, modes.subject, NO), common)), p);
}

static Tensor *gradient_norm_forward(Call *call) {
  Tensors grads = gradients_of(call->args[0]);
  double p = call->args[1].number;
  REQUIRE(p > 0, "norm_type must be above 0, not %g", p);
  if (grads.count == 0) {
    return new_zeros(NO_INTS, DTYPE_FLOAT32, call->device);
  }
  DType dtype = grads.at[0]->dtype;
  for (int i = 1; i < grads.count; i++) {
    dtype = dtype_promote(dtype, grads.at[i]->dtype);
  }
  Tensor *total = measure_whole(grads, p);
  if (p == 2) {
    Tensor *norm = tensor_empty_like(total, dtype);
    storage_wait(total->storage);
    run_map(FORMULA_sqrt, DTYPE_FLOAT64, norm, TENSORS(total));
    return norm;
  }
  return as_dtype(isinf(p) ? total : OP(pow, total, 1 / p), dtype);
}

OPERATOR(_gradient_norm, INTERNAL, "Tensors parameters, Number norm_type = 2",
         "The norm of all the gradients, as if they were one vector.", .flags = OP_ANY_DEVICES,
         .forward = gradient_norm_forward, .split = split_ignores);

static Tensor *values_to_change(Tensor *grad) {
  Tensor *values = stored_values(grad);
  tensor_begin_change(grad);
  if (values != grad) {
    tensor_begin_change(values);
  }
  return values;
}

static Tensor *clip_norm_forward(Call *call) {
  Tensors grads = gradients_of(call->args[0]);
  Tensor *norm = call->args[1].tensor;
  modes.subject = "clip_grad_norm_";
  require_ndim(norm, 0, "the norm");
  norm = as_dtype(norm, dtype_for_arithmetic(norm->dtype));
  Tensor *factor = OP(minimum, OP(div, call->args[2], OP(add, norm, 1e-6)), 1);
  if (factor->device == DEVICE_CPU && read_number(factor) == 1) {
    return NULL;
  }
  // Whatever allocates comes first, so that a retry for lack of memory scales nothing twice.
  Tensor **values = pool_allocate((size_t)grads.count, sizeof(Tensor *));
  Tensor **factors = pool_allocate((size_t)grads.count, sizeof(Tensor *));
  for (int i = 0; i < grads.count; i++) {
    values[i] = values_to_change(grads.at[i]);
    factors[i] = on_device(factor, values[i]->device);
  }
  GradientSpan *spans = NULL;
  int span_count = list_spans(grads, &spans);
  if (span_count) {
    Tensor *own = as_dtype(factors[0], dtype_for_arithmetic(values[0]->dtype));
    backend_for(own->device)->optimizers->scale(own->data, values[0]->dtype, spans, span_count);
    return NULL;
  }
  for (int i = 0; i < grads.count; i++) {
    run_map(FORMULA_mul, dtype_for_arithmetic(values[i]->dtype), values[i], TENSORS(values[i], factors[i]));
  }
  return NULL;
}

OPERATOR(_clip_grad_norm, INTERNAL, "Tensors parameters, Tensor norm, Number max_norm",
         "Scales gradients that have this norm down to at most max_norm.", .flags = OP_ANY_DEVICES,
         .forward = clip_norm_forward, .split = split_ignores);

static Tensor *clip_value_forward(Call *call) {
  Tensors grads = gradients_of(call->args[0]);
  Tensor *least = tensor_number(-call->args[1].number), *most = tensor_number(call->args[1].number);
  modes.subject = "clip_grad_value_";
  for (int i = 0; i < grads.count; i++) {
    Tensor *values = values_to_change(grads.at[i]);
    run_map(FORMULA_clamp, dtype_for_arithmetic(values->dtype), values, TENSORS(values, least, most));
  }
  return NULL;
}

OPERATOR(_clip_grad_value, INTERNAL, "Tensors parameters, Number limit",
         "Clamps each element of the gradients to within limit of 0.", .flags = OP_ANY_DEVICES,
         .forward = clip_value_forward, .split = split_ignores);
