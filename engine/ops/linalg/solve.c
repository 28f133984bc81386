// Linear systems and inverses.
#include <inttypes.h>
#include <limits.h>

#include "ops/linalg/lu.h"
#include "ops/linalg/matrices.h"

enum { MATRIX, SIDES };

// ---- What the two solvers share ----

typedef struct Systems {
  Tensor *solutions; // At first, a copy of the right-hand sides.
  Array sides;
  Ints matrix_batch; // What the matrices must be broadcast to.
} Systems;

static Systems systems_of(const Tensor *matrices, Tensor *sides) {
  Tensor first = {.ndim = matrices->ndim - 2}, second = {.ndim = sides->ndim - 2};
  for (int d = 0; d < MAX_DIMS; d++) {
    first.shape[d] = matrices->shape[d];
    second.shape[d] = sides->shape[d];
  }
  Ints batch = broadcast_shape(TENSORS(&first, &second), pool_allocate(MAX_DIMS, sizeof(int64_t)));
  Tensor *solutions = column_major_copy(sides, batch);
  Systems systems = {solutions, *batch_array(solutions, 2), batch};
  // For one matrix, all right-hand sides are the columns of one system.
  if (shape_numel(batch_shape(matrices)) == 1 && solutions->numel <= INT_MAX) {
    systems.sides.shape[2] *= systems.sides.shape[0];
    systems.sides.shape[0] = 1;
    systems.sides.stride[0] = solutions->numel;
    systems.matrix_batch = batch_shape(matrices);
  }
  return systems;
}

// -left right^T, which is the gradient of the matrix. For one matrix, the product also sums over the batch.
static Tensor *matrix_grad(const Backward *back, Tensor *left, Tensor *right) {
  Tensor *product = input_shape(back, MATRIX).count == 2 ? OP(einsum, "...ik,...jk->ij", TENSORS(left, right))
                                                         : OP(matmul, left, transposed(right));
  return OP(neg, product);
}

static bool is_split_in_batch(const Tensor *tensor) { return is_split(tensor) && tensor->split.dim < tensor->ndim - 2; }

// The systems of a batch are independent, and so are the columns of the right-hand sides.
static bool split_systems(Call *call) {
  const Tensor *matrices = ARG(MATRIX), *sides = ARG(SIDES);
  if (!is_split(matrices) && sides->split.dim == sides->ndim - 1) {
    run_on_shares(call, sides->split);
    return mark_results(call, (Split){sides->split.partition, call->results[0].tensor->ndim - 1});
  }
  if (!is_split_in_batch(is_split(matrices) ? matrices : sides) || (is_split(sides) && !is_split_in_batch(sides))) {
    return false;
  }
  if (matrices->ndim > 2) {
    before_split_collective();
  }
  return split_pointwise(call);
}

// For A X = B or, without `left`, X A = B.
static void require_systems(const Tensor *matrices, const Tensor *sides, bool left) {
  require_square(matrices, "A");
  require_factorable(matrices, "A");
  require_dtype(sides, matrices->dtype, "B");
  require_factorable(sides, "B");
  Ints first = seen_shape(matrices), second = seen_shape(sides);
  REQUIRE((left ? row_count(sides) : column_count(sides)) == row_count(matrices),
          "A has shape %s, so B needs %" PRId64 " %s, but has shape %s", ints_text(first), row_count(matrices),
          left ? "rows" : "columns", ints_text(second));
  for (int distance = 3; distance <= first.count && distance <= second.count; distance++) {
    int64_t size = first.at[first.count - distance], other = second.at[second.count - distance];
    REQUIRE(size == other || size == 1 || other == 1,
            "the batches of A, of shape %s, and B, of shape %s, do not broadcast", ints_text(first), ints_text(second));
  }
}

// X A = B is solved as A^T X^T = B^T.
static Tensor *as_left(Tensor *matrices, bool left) { return left ? matrices : transposed(matrices); }

// ---- Triangular systems ----

enum { IS_UPPER = 2, IS_UNIT, IS_CHECKED };

static Tensor *triangular_solve_forward(Call *call) {
  Tensor *triangles = ARG(MATRIX);
  if (call->args[IS_CHECKED].integer && !call->args[IS_UNIT].integer) {
    require_of_each(OP(all, OP(ne, diagonals(triangles), 0), -1), triangles, "is singular: its diagonal has a zero");
  }
  Systems systems = systems_of(triangles, ARG(SIDES));
  if (systems.solutions->numel) {
    linalg_kernels(triangles)->triangular_solve(&systems.sides,
                                                batch_array(as_column_major(triangles, systems.matrix_batch), 2),
                                                call->args[IS_UPPER].integer, call->args[IS_UNIT].integer);
  }
  save(call, MATRIX, triangles);
  save(call, SIDES, wants_grad(call, MATRIX) ? systems.solutions : NULL);
  return systems.solutions;
}

static void triangular_solve_backward(const Backward *back) {
  bool is_upper = back->args[IS_UPPER].integer, is_unit = back->args[IS_UNIT].integer;
  Tensor *sides_grad = OP(_triangular_solve, transposed(saved(back, MATRIX)), back->grad, (bool)!is_upper, is_unit);
  GIVE(back, SIDES, sides_grad);
  if (needs(back, MATRIX)) {
    Tensor *full = matrix_grad(back, sides_grad, saved(back, SIDES));
    GIVE(back, MATRIX, is_upper ? OP(triu, full, (int)is_unit) : OP(tril, full, -(int)is_unit));
  }
}

OPERATOR(_triangular_solve, INTERNAL,
         "Tensor A, Tensor B, Bool is_upper, Bool has_unit_diagonal = false, Bool refuses_singular = false",
         "Solves A X = B for a triangular A.", .forward = triangular_solve_forward,
         .backward = triangular_solve_backward, .split = split_systems);

// ---- General systems ----

enum { LU = 2, PIVOTS, IS_TRANSPOSED };

static Tensor *lu_solve_forward(Call *call) {
  Systems systems = systems_of(ARG(MATRIX), ARG(SIDES));
  if (systems.solutions->numel) {
    Tensor *pivots = as_column_major(OP(unsqueeze, ARG(PIVOTS), -1), systems.matrix_batch);
    linalg_kernels(pivots)->lu_solve(&systems.sides, batch_array(as_column_major(ARG(LU), systems.matrix_batch), 2),
                                     batch_array(OP(squeeze, pivots, -1), 1), call->args[IS_TRANSPOSED].integer);
  }
  save(call, MATRIX, ARG(MATRIX));
  save(call, SIDES, wants_grad(call, MATRIX) ? systems.solutions : NULL);
  save(call, LU, ARG(LU));
  save(call, PIVOTS, ARG(PIVOTS));
  return systems.solutions;
}

static void lu_solve_backward(const Backward *back) {
  bool is_transposed = back->args[IS_TRANSPOSED].integer;
  Tensor *sides_grad =
      OP(_lu_solve, saved(back, MATRIX), back->grad, saved(back, LU), saved(back, PIVOTS), (bool)!is_transposed);
  GIVE(back, SIDES, sides_grad);
  GIVE(back, MATRIX,
       is_transposed ? matrix_grad(back, saved(back, SIDES), sides_grad)
                     : matrix_grad(back, sides_grad, saved(back, SIDES)));
}

OPERATOR(_lu_solve, INTERNAL, "Tensor A, Tensor B, Tensor lu, Tensor pivots, Bool is_transposed",
         "Solves A X = B, or A^T X = B, from the factors of A.", .forward = lu_solve_forward,
         .backward = lu_solve_backward);

static Factors regular_factors_of(Tensor *matrices) {
  Factors factors = lu_factors(matrices);
  require_of_each(OP(eq, factors.status, 0), matrices, "is singular");
  return factors;
}

static Tensor *solve_batches(Call *call) {
  Factors factors = regular_factors_of(ARG(MATRIX));
  return OP(_lu_solve, ARG(MATRIX), ARG(SIDES), factors.lu, factors.pivots, NO);
}

OPERATOR(_solve, INTERNAL, "Tensor A, Tensor B", "Solves A X = B, where both are batches of matrices.",
         .composite = solve_batches, .split = split_systems);

// ---- The public solvers ----

static Tensor *solve_composite(Call *call) {
  Tensor *matrices = ARG(MATRIX), *sides = ARG(SIDES);
  bool left = call->args[2].integer;
  require_matrices(matrices, "A");
  bool holds_vectors = are_vectors(sides, matrices);
  REQUIRE(left || !holds_vectors,
          "B, of shape %s, holds vectors, which need left = true; for rows, give B:unsqueeze(-2)",
          ints_text(seen_shape(sides)));
  sides = holds_vectors ? OP(unsqueeze, sides, -1) : sides;
  require_systems(matrices, sides, left);
  Tensor *solutions = as_left(OP(_solve, as_left(matrices, left), as_left(sides, left)), left);
  return holds_vectors ? OP(squeeze, solutions, -1) : solutions;
}

OPERATOR(linalg_solve, DDP_AS_LINALG, "Tensor A, Tensor B, Bool left = true",
         "Solves A X = B, or X A = B. B holds vectors if it has one dimension, or the shape of A without the last.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = solve_composite, .split = split_decomposes);

static Tensor *solve_triangular_composite(Call *call) {
  bool left = call->args[3].integer, is_upper = call->args[2].integer == left;
  require_systems(ARG(MATRIX), ARG(SIDES), left);
  return as_left(
      OP(_triangular_solve, as_left(ARG(MATRIX), left), as_left(ARG(SIDES), left), is_upper, call->args[4], YES), left);
}

OPERATOR(linalg_solve_triangular, DDP_AS_LINALG,
         "Tensor A, Tensor B, Bool upper, Bool left = true, Bool unitriangular = false",
         "Solves A X = B, or X A = B, and reads only one triangle of A.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = solve_triangular_composite, .split = split_decomposes);

static Tensor *cholesky_solved(Tensor *sides, Tensor *factor, bool is_upper) {
  require_square(factor, "the factor");
  Tensor *lower = is_upper ? transposed(factor) : factor;
  return OP(_triangular_solve, transposed(lower), OP(linalg_solve_triangular, lower, sides, NO), YES);
}

static Tensor *cholesky_inverse_of(Tensor *factor, bool is_upper) {
  require_square(factor, "input");
  return cholesky_solved(identity_like(factor, row_count(factor)), factor, is_upper);
}

SHORTHAND_OPERATOR(cholesky_solve, "Tensor input, Tensor input2, Bool upper = false",
                   "Solves A X = input, where input2 is the Cholesky factor of A.",
                   cholesky_solved(ARG(0), ARG(1), call->args[2].integer), .flags = OP_AUTOCAST_FLOAT32,
                   .split = split_decomposes);
SHORTHAND_OPERATOR(cholesky_inverse, "Tensor input, Bool upper = false",
                   "The inverse of the matrix whose Cholesky factor this is.",
                   cholesky_inverse_of(ARG(0), call->args[1].integer), .flags = OP_AUTOCAST_FLOAT32,
                   .split = split_decomposes);

// ---- Inverses ----

static Tensor *inverse_forward(Call *call) {
  Tensor *inverse = OP(_lu_solve, ARG(0), identity_like(ARG(0), row_count(ARG(0))), ARG(1), ARG(2), NO);
  save(call, 0, inverse);
  return inverse;
}

static void inverse_backward(const Backward *back) {
  Tensor *turned = transposed(saved(back, 0));
  GIVE(back, 0, OP(neg, OP(matmul, OP(matmul, turned, back->grad), turned)));
}

OPERATOR(_inverse, INTERNAL, "Tensor A, Tensor lu, Tensor pivots", "The inverse of A, from its factors.",
         .forward = inverse_forward, .backward = inverse_backward);

static Tensor *inv_composite(Call *call) {
  Factors factors = regular_factors_of(ARG(0));
  return OP(_inverse, ARG(0), factors.lu, factors.pivots);
}

OPERATOR(linalg_inv, DDP_AS_LINALG, "Tensor A", "The inverses of square matrices.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = inv_composite, .split = split_checked_matrices);
OPERATOR(inverse, DDP_AS_METHOD, "Tensor input", "The same as ddp.linalg.inv.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = inv_composite, .split = split_checked_matrices);
