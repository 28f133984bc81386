// cdist: the distances between all pairs of two sets of points.
//
// The differences of all pairs would take as many times the result's memory as a point has coordinates. So both passes
// work them out for a few rows at a time, or expand the Euclidean distance into a matrix product.
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

enum { FIRST, SECOND, POWER, MODE, USES_PRODUCT = MODE, DISTANCES = POWER };
enum { PRODUCT_IF_MANY, PRODUCT_ALWAYS };

// As in PyTorch, which takes the product only for more points than this: it loses the digits of short distances.
enum { FEW_POINTS = 25 };

// How many differences make a chunk: what stays in the CPU's cache, or fills a GPU.
enum { HOST_CHUNK = 1 << 16, DEVICE_CHUNK = 1 << 24 };

static int64_t rows_per_chunk(const Tensor *first, const Tensor *second) {
  int64_t room[MAX_DIMS], rows = first->shape[first->ndim - 3];
  int64_t all = shape_numel(broadcast_shape(TENSORS((Tensor *)first, (Tensor *)second), room));
  return all ? 1 + (first->device == DEVICE_CPU ? HOST_CHUNK : DEVICE_CHUNK) / (all / rows) : rows + 1;
}

static Tensor *chunk_of(Tensor *tensor, int dim, int64_t start, int64_t most) {
  int64_t left = tensor->shape[tensor->ndim + dim] - start;
  return OP(narrow, tensor, dim, start, left < most ? left : most);
}

// The differences are (..., P, M, R), as there are often few coordinates, and loops should be long.
static Tensor *as_columns(Tensor *points) { return OP(contiguous, OP(transpose, points, -2, -1)); }

// |a - b|^2 = -2 a.b + |a|^2 + |b|^2, as one product.
static Tensor *distances_by_product(Tensor *first, Tensor *second) {
  Tensor *a = OP(squeeze, first, -2), *b = OP(squeeze, second, -3);
  Tensor *a_squared = OP(sum, OP(mul, a, a), -1, YES), *b_squared = OP(sum, OP(mul, b, b), -1, YES);
  Tensor *left = OP(cat, TENSORS(OP(mul, a, -2), a_squared, OP(ones_like, a_squared)), -1);
  Tensor *right = OP(cat, TENSORS(b, OP(ones_like, b_squared), b_squared), -1);
  return OP(sqrt, OP(clamp_min, OP(matmul, left, OP(transpose, right, -2, -1)), 0));
}

static Tensor *distances_by_chunks(Tensor *first, Tensor *second, double power) {
  int64_t room[MAX_DIMS], step = rows_per_chunk(first, second);
  Ints pairs = broadcast_shape(TENSORS(first, second), room);
  Tensor *distances = new_zeros((Ints){pairs.at, pairs.count - 1}, first->dtype, first->device);
  first = as_columns(first);
  second = as_columns(second);
  for (int64_t start = 0; shape_numel(pairs) && start < first->shape[first->ndim - 3]; start += step) {
    size_t mark = pool_mark();
    Tensor *differences = OP(sub, second, chunk_of(first, -3, start, step));
    run_copy(chunk_of(distances, -2, start, step), OP(norm, differences, power, -2));
    pool_drain(mark);
  }
  return distances;
}

static Tensor *distances_forward(Call *call) {
  Tensor *distances = call->args[USES_PRODUCT].integer
                          ? tensor_alias(distances_by_product(ARG(FIRST), ARG(SECOND)))
                          : distances_by_chunks(ARG(FIRST), ARG(SECOND), call->args[POWER].number);
  save(call, FIRST, ARG(FIRST));
  save(call, SECOND, ARG(SECOND));
  save(call, DISTANCES, distances);
  return distances;
}

// Where the divisor is 0 the gradient is taken as 0, and so is that of this quotient.
static Tensor *quotient_or_zero(Tensor *dividend, Tensor *divisor) {
  return OP(div, dividend, OP(where, OP(eq, divisor, 0), INFINITY, divisor));
}

// The gradient of the differences, from that of their norms.
static Tensor *differences_grad(Tensor *differences, Tensor *distances, Tensor *grad, double power) {
  if (power == 2) {
    return OP(mul, differences, quotient_or_zero(grad, distances));
  }
  Tensor *signed_grad = OP(mul, OP(sign, differences), power == 0 ? OP(mul, grad, 0) : grad);
  if (power == 0 || power == 1) {
    return signed_grad;
  }
  Tensor *sizes = OP(abs, differences);
  if (isinf(power)) {
    return OP(mul, signed_grad, OP(eq, sizes, distances));
  }
  Tensor *shares = OP(where, OP(eq, sizes, 0), 1, quotient_or_zero(sizes, distances));
  return OP(mul, signed_grad, OP(pow, shares, power - 1));
}

static void backward_by_product(const Backward *back) {
  Tensor *a = OP(squeeze, saved(back, FIRST), -2), *b = OP(squeeze, saved(back, SECOND), -3);
  Tensor *weights = quotient_or_zero(back->grad, saved(back, DISTANCES)), *turned = OP(transpose, weights, -2, -1);
  GIVE(back, FIRST, OP(unsqueeze, OP(sub, OP(mul, a, OP(sum, weights, -1, YES)), OP(matmul, weights, b)), -2));
  GIVE(back, SECOND, OP(unsqueeze, OP(sub, OP(mul, b, OP(sum, turned, -1, YES)), OP(matmul, turned, a)), -3));
}

static void backward_by_chunks(const Backward *back) {
  Tensor *first = as_columns(saved(back, FIRST)), *second = as_columns(saved(back, SECOND));
  Tensor *distances = OP(unsqueeze, saved(back, DISTANCES), -2), *grad = OP(unsqueeze, OP(contiguous, back->grad), -2);
  int64_t rows = first->shape[first->ndim - 3], step = rows_per_chunk(first, second);
  int count = rows ? (int)((rows - 1) / step + 1) : 1;
  Tensor **first_grads = pool_allocate((size_t)count, sizeof(Tensor *));
  Tensor *second_grad = OP(zeros_like, second);
  for (int i = 0; i < count; i++) {
    size_t mark = pool_mark();
    Tensor *pulls =
        differences_grad(OP(sub, second, chunk_of(first, -3, i * step, step)), chunk_of(distances, -3, i * step, step),
                         chunk_of(grad, -3, i * step, step), back->args[POWER].number);
    OP(add_, second_grad, OP(sum_to_size, pulls, shape_of(second)));
    first_grads[i] = retain(OP(sum, pulls, -1));
    pool_drain(mark);
    pool_adopt(first_grads[i]);
  }
  GIVE(back, FIRST, OP(unsqueeze, OP(neg, OP(cat, ((Tensors){first_grads, count}), -2)), -2));
  GIVE(back, SECOND, OP(transpose, second_grad, -2, -1));
}

static void distances_backward(const Backward *back) {
  (back->args[USES_PRODUCT].integer ? backward_by_product : backward_by_chunks)(back);
}

static bool is_split_along_last(const Tensor *tensor) {
  return is_split(tensor) && tensor->split.dim == tensor->ndim - 1;
}

static bool split_distances(Call *call) {
  return !is_split_along_last(ARG(FIRST)) && !is_split_along_last(ARG(SECOND)) && split_pointwise(call);
}

OPERATOR(_cdist, INTERNAL, "Tensor first, Tensor second, Number p, Bool uses_product",
         "The distances (..., P, R) between points (..., P, 1, M) and (..., 1, R, M).", .forward = distances_forward,
         .backward = distances_backward, .split = split_distances);

static Tensor *cdist_composite(Call *call) {
  Ints first = seen_shape(ARG(FIRST)), second = seen_shape(ARG(SECOND));
  double power = call->args[POWER].number;
  require_real(ARG(FIRST), "x1");
  require_dtype(ARG(SECOND), ARG(FIRST)->dtype, "x2");
  REQUIRE(first.count >= 2 && second.count >= 2 && first.at[first.count - 1] == second.at[second.count - 1],
          "takes shapes (..., P, M) and (..., R, M), not %s and %s", ints_text(first), ints_text(second));
  REQUIRE(power >= 0, "p must be at least 0, not %g", power);
  int64_t mode = call->args[MODE].integer;
  bool has_many = first.at[first.count - 2] > FEW_POINTS || second.at[second.count - 2] > FEW_POINTS;
  bool uses_product = power == 2 && (mode == PRODUCT_ALWAYS || (mode == PRODUCT_IF_MANY && has_many));
  DType wide = dtype_for_arithmetic(ARG(FIRST)->dtype);
  Tensor *distances = OP(_cdist, OP(unsqueeze, OP(to, ARG(FIRST), wide), -2),
                         OP(unsqueeze, OP(to, ARG(SECOND), wide), -3), power, uses_product);
  return OP(to, distances, ARG(FIRST)->dtype);
}

OPERATOR(cdist, DDP_AS_FUNCTION,
         "Tensor x1, Tensor x2, Number p = 2, {use_mm_for_euclid_dist_if_necessary|use_mm_for_euclid_dist|"
         "donot_use_mm_for_euclid_dist} compute_mode = \"use_mm_for_euclid_dist_if_necessary\"",
         "The p-norm distances (..., P, R) between points (..., P, M) and points (..., R, M).",
         .flags = OP_AUTOCAST_FLOAT32, .composite = cdist_composite, .split = split_decomposes);
