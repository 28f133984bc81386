// The lower and upper triangles of matrices.
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"

// The mask of what is kept is a window on one flag for each diagonal, for a block of the longer side at a time.
static Tensor *triangle(const Call *call, const Operator *keeps) {
  Tensor *input = call->args[0].tensor;
  REQUIRE(input->ndim >= 2, "input must have at least 2 dimensions, but has shape %s", ints_text(shape_of(input)));
  Tensor *result = tensor_empty(shape_of(input), input->dtype, input->device);
  if (!result->numel) {
    return result;
  }
  int row = input->ndim - 2, column = input->ndim - 1;
  int64_t rows = input->shape[row], columns = input->shape[column], diagonal = call->args[1].integer;
  diagonal = diagonal < -rows ? -rows : diagonal > columns ? columns : diagonal;
  int dim = rows >= columns ? row : column;
  int64_t length = block_length(input->shape[dim]);
  DType arithmetic = dtype_for_arithmetic(input->dtype);
  for (int64_t first = 0; first < input->shape[dim]; first += length) {
    size_t mark = pool_mark();
    Tensor *part = block_of(result, dim, first, length);
    int64_t shift = dim == row ? diagonal + first : diagonal - first;
    int64_t height = part->shape[row], width = part->shape[column];
    Tensor *diagonals = OP(arange, 1 - height, width - 1, 1, DTYPE_INT64, input->device);
    Tensor *flags = as_dtype(operator_call(keeps, VALUES(diagonals, shift), NULL), arithmetic);
    Tensor *kept = tensor_window(flags, INTS(height, width), INTS(-1, 1), height - 1);
    run_map(FORMULA_where, arithmetic, part, TENSORS(kept, block_of(input, dim, first, length), tensor_integer(0)));
    pool_drain(mark);
  }
  return result;
}

static Tensor *tril_forward(Call *call) { return triangle(call, OP_NAMED(le)); }
static Tensor *triu_forward(Call *call) { return triangle(call, OP_NAMED(ge)); }

static void tril_backward(const Backward *back) { GIVE(back, 0, OP(tril, back->grad, back->args[1])); }
static void triu_backward(const Backward *back) { GIVE(back, 0, OP(triu, back->grad, back->args[1])); }

static bool split_matrices(Call *call) { return split_rows(call, last_dims(ARG(0), 2)); }

OPERATOR(tril, DDP_AS_METHOD, "Tensor input, Int diagonal = 0", "Zeroes what lies above a diagonal.",
         .flags = OP_HAS_IN_PLACE_FORM, .forward = tril_forward, .backward = tril_backward, .split = split_matrices);
OPERATOR(triu, DDP_AS_METHOD, "Tensor input, Int diagonal = 0", "Zeroes what lies below a diagonal.",
         .flags = OP_HAS_IN_PLACE_FORM, .forward = triu_forward, .backward = triu_backward, .split = split_matrices);
