// Similarities and distances of pairs of vectors.
#include "dispatch/checks.h"
#include "ops/pointwise/pointwise.h"

static Tensor *cosine_similarity_composite(Call *call) {
  Value dim = call->args[2], eps = call->args[3];
  DType dtype = promoted_dtype(TENSORS(ARG(0), ARG(1)));
  if (!dtype_is_real(dtype)) {
    require_real(ARG(0), "x1");
  }
  REQUIRE(eps.number >= 0, "eps must be at least 0, not %g", eps.number);
  Tensor first = seen_by_script(ARG(0)), second = seen_by_script(ARG(1)), *vectors[2], *norms[2];
  int64_t room[MAX_DIMS];
  Ints shape = broadcast_shape(TENSORS(&first, &second), room);
  int from_end = shape.count - wrap_dim(dim.integer, shape.count);
  // Only a tensor that is broadcast along the vectors is expanded, so that each norm is taken once.
  for (int i = 0; i < 2; i++) {
    Ints own = seen_shape(ARG(i));
    bool is_broadcast =
        from_end > own.count || (from_end > 0 && own.at[own.count - from_end] != shape.at[shape.count - from_end]);
    vectors[i] = OP(to, ARG(i), dtype_for_arithmetic(dtype));
    vectors[i] = is_broadcast ? OP(expand, vectors[i], shape) : vectors[i];
    norms[i] = OP(clamp, OP(norm, vectors[i], 2, -from_end), eps);
  }
  Tensor *products = OP(sum, OP(mul, vectors[0], vectors[1]), dim);
  return OP(to, OP(div, OP(div, products, norms[0]), norms[1]), dtype);
}

OPERATOR(cosine_similarity, DDP_AS_FUNCTION | DDP_AS_FUNCTIONAL, "Tensor x1, Tensor x2, Dim dim = 2, Number eps = 1e-8",
         "The cosine of the angle between vectors along a dimension. Their norms count as at least eps.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = cosine_similarity_composite,
         .split = split_decomposes);

static Tensor *pairwise_distance_composite(Call *call) {
  DType dtype = real_dtype(TENSORS(ARG(0), ARG(1))), wide = dtype_for_arithmetic(dtype);
  Tensor *differences = OP(add, OP(sub, OP(to, ARG(0), wide), OP(to, ARG(1), wide)), call->args[3]);
  return OP(to, OP(norm, differences, call->args[2], -1, call->args[4]), dtype);
}

OPERATOR(pairwise_distance, DDP_AS_FUNCTION | DDP_AS_FUNCTIONAL,
         "Tensor x1, Tensor x2, Number p = 2, Number eps = 1e-6, Bool keepdim = false",
         "The p-norm of x1 - x2 + eps along the last dimension.", .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED,
         .composite = pairwise_distance_composite, .split = split_decomposes);

static Tensor *pdist_composite(Call *call) {
  require_real(ARG(0), "input");
  require_ndim(ARG(0), 2, "input");
  Tensor *distances = OP(cdist, ARG(0), ARG(0), call->args[1], "donot_use_mm_for_euclid_dist");
  int64_t count = distances->shape[0];
  Tensor *pairs = OP(triu_indices, count, count, 1, DTYPE_INT64, distances->device);
  Tensor *rows = OP(select, pairs, 0, 0), *columns = OP(select, pairs, 0, 1);
  return OP(take, distances, OP(add, OP(mul, OP(sub, rows, 1), count), columns));
}

OPERATOR(pdist, DDP_AS_FUNCTION | DDP_AS_FUNCTIONAL, "Tensor input, Number p = 2",
         "The p-norm distance of each row of a matrix from each later row, as one vector.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = pdist_composite);
