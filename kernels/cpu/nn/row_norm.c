// Backward cuts the samples into slabs, each with its own sums for the parameters' gradients. The slabs depend on the
// shape alone, so the result does not depend on the number of threads.
#include "kernels/cpu/nn/row_norm.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/scalar.h"

enum { USUAL_SLABS = 64, LEAST_SLAB_VALUES = 16 };

// The most terms that are summed in the element type, over a row and over the samples.
enum { SUMMED_RUN = 4096, MOST_SLAB_SAMPLES = 1024 };

typedef struct Rows {
  const RowNorm *norm;
  const Array *result, *grad;
  void *sums; // (slabs, 2, groups * channels): for the weight, then for the bias.
  int64_t slab_samples;
} Rows;

#define LOOPS "kernels/cpu/nn/row_norm.inc"
#include "kernels/cpu/for_reals.inc"

void row_norm_forward(const Array *output, const RowNorm *norm) {
  const int64_t *shape = norm->input->shape;
  parallel_for(shape[0] * shape[1], parallel_grain(shape[2] * shape[3]),
               output->dtype == DTYPE_FLOAT32 ? normalize_rows_float : normalize_rows_double,
               &(Rows){.norm = norm, .result = output});
}

static int64_t slab_samples(const Array *input) {
  int64_t least = ceil_div(LEAST_SLAB_VALUES, input->shape[3]),
          even = smaller(ceil_div(input->shape[0], USUAL_SLABS), MOST_SLAB_SAMPLES);
  return even > least ? even : least;
}

int64_t row_norm_scratch_bytes(const Array *input) {
  return ceil_div(input->shape[0], slab_samples(input)) * 2 * input->shape[1] * input->shape[2] *
         dtype_size(input->dtype);
}

void row_norm_backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm, void *scratch) {
  const int64_t *shape = grad->shape;
  bool is_float = grad->dtype == DTYPE_FLOAT32;
  Rows rows = {norm, gradients->input, grad, scratch, slab_samples(grad)};
  int64_t slabs = ceil_div(shape[0], rows.slab_samples), parameters = shape[1] * shape[2];
  memset(scratch, 0, row_norm_scratch_bytes(grad));
  parallel_for(slabs * shape[1], parallel_grain(rows.slab_samples * shape[2] * shape[3]),
               is_float ? slab_gradients_float : slab_gradients_double, &rows);
  (is_float ? add_slabs_float : add_slabs_double)(gradients, scratch, slabs, parameters);
}
