// Reductions of the whole batch: what an operator gives on all ranks' tensors, joined along the first dimension.
//
// Where the first dimension is reduced, only partial sums travel. Where it is not, each rank reduces its own rows, and
// the results are joined.
#include "comm/job.h"
#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "distributed/collectives/collectives.h"

#define REDUCTION "Tensor input, Int group, Dims? dim, Bool keepdim = false"

enum { INPUT, GROUP, DIMS, KEEPDIM, UNBIASED, CORRECTION };

typedef struct Batch {
  const char *name;
  Group *group;
  Tensor *rows; // Real ones are widened, so that a narrow type is rounded once.
  DType dtype;
  Value dims;
  bool reduces_rows;
  int64_t count; // Of this rank's elements behind each of the result's.
} Batch;

static Batch batch_of(const Call *call, const char *name) {
  modes.subject = name;
  Tensor *input = call->args[INPUT].tensor;
  Batch batch = {
      .name = name, .group = job_group(call->args[GROUP].integer), .dtype = input->dtype, .dims = call->args[DIMS]};
  batch.rows = input->ndim == 0 ? OP(unsqueeze, input, 0) : input;
  if (dtype_is_real(input->dtype)) {
    batch.rows = OP(to, batch.rows, dtype_for_arithmetic(input->dtype));
  }
  DimSet reduced = dim_set_or_all(batch.dims, batch.rows->ndim);
  batch.reduces_rows = has_dim(reduced, 0);
  batch.count = reduced_count(shape_of(batch.rows), reduced);
  return batch;
}

// Sums something shaped like the rows. `count` receives the number of elements behind each sum.
static Tensor *whole_sum(const Batch *batch, Tensor *values, Value keepdim, int64_t *count) {
  Tensor *own = OP(sum, values, batch->dims, keepdim);
  *count = batch->count;
  return batch->reduces_rows ? sum_over_ranks(batch->group, batch->name, own, count)
                             : cat_over_ranks(batch->group, batch->name, own);
}

static Tensor *finished(const Batch *batch, Tensor *result) {
  return of_whole_batch(batch->group, dtype_is_real(batch->dtype) ? OP(to, result, batch->dtype) : result);
}

static Tensor *cat_composite(Call *call) {
  modes.subject = "dist.cat";
  Group *group = job_group(call->args[GROUP].integer);
  return of_whole_batch(group, cat_over_ranks(group, "dist.cat", call->args[INPUT].tensor));
}

OPERATOR(_dist_cat, INTERNAL, "Tensor input, Int group", "All ranks' rows.", .composite = cat_composite);

static Tensor *sum_composite(Call *call) {
  Batch batch = batch_of(call, "dist.sum");
  int64_t count = 0;
  return finished(&batch, whole_sum(&batch, batch.rows, call->args[KEEPDIM], &count));
}

OPERATOR(_dist_sum, INTERNAL, REDUCTION, "The sum of all ranks' rows.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = sum_composite);

static Tensor *whole_mean(const Batch *batch, Value keepdim) {
  int64_t count = 0;
  Tensor *sum = whole_sum(batch, batch->rows, keepdim, &count);
  return OP(div, sum, count);
}

static Tensor *mean_composite(Call *call) {
  Batch batch = batch_of(call, "dist.mean");
  require_real(batch.rows, "input");
  return finished(&batch, whole_mean(&batch, call->args[KEEPDIM]));
}

OPERATOR(_dist_mean, INTERNAL, REDUCTION, "The mean of all ranks' rows.", .composite = mean_composite);

// It centres first, since the mean of squares less the squared mean cancels badly.
static Tensor *var_composite(Call *call) {
  Batch batch = batch_of(call, "dist.var");
  Value unbiased = call->args[UNBIASED], correction = call->args[CORRECTION];
  require_real(batch.rows, "input");
  REQUIRE(!is_given(unbiased) || !is_given(correction), "give unbiased or correction, not both");
  double lost = is_given(unbiased) ? (double)unbiased.integer : 1;
  lost = is_given(correction) ? correction.number : lost;
  make_room(batch.rows, 2);
  Tensor *mean = batch.reduces_rows ? whole_mean(&batch, YES) : OP(mean, batch.rows, batch.dims, YES);
  Tensor *centered = OP(sub, batch.rows, mean);
  int64_t count = 0;
  Tensor *squares = whole_sum(&batch, OP(mul, centered, centered), call->args[KEEPDIM], &count);
  return finished(&batch, OP(div, squares, (double)count > lost ? (double)count - lost : 0.0));
}

OPERATOR(_dist_var, INTERNAL, REDUCTION ", Bool? unbiased, Number? correction", "The variance of all ranks' rows.",
         .composite = var_composite);
