// An item of work is a band of the inner dimension, along the whole length: what neighbouring results share is then
// still in the cache, and no two threads add to one place. Without an inner dimension, a band is a few outer rows,
// which share the loads of their indices and weights.
#include "kernels/cpu/nn/interpolation.h"

#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

enum { BAND = 1024, ROWS = 4 };

typedef struct Interpolation {
  const Array *output, *input, *indices, *weights;
} Interpolation;

// Where a band starts in each array, and how wide it is.
typedef struct Band {
  int64_t output, input, count;
} Band;

ALWAYS_INLINE Band band_at(const Interpolation *work, int64_t item) {
  int64_t inner = work->input->shape[2], bands = ceil_div(inner, BAND);
  if (inner == 1) {
    return (Band){item * ROWS * work->output->shape[1], item * ROWS * work->input->shape[1],
                  smaller(ROWS, work->input->shape[0] - item * ROWS)};
  }
  int64_t outer = item / bands, first = item % bands * BAND;
  return (Band){outer * work->output->shape[1] * inner + first, outer * work->input->shape[1] * inner + first,
                smaller(BAND, inner - first)};
}

#define LOOPS "kernels/cpu/nn/interpolation.inc"
#include "kernels/cpu/for_reals.inc"

static void for_each_band(Interpolation work, RangeFunction of_float, RangeFunction of_double) {
  const int64_t *shape = work.output->shape;
  parallel_for(shape[2] == 1 ? ceil_div(shape[0], ROWS) : shape[0] * ceil_div(shape[2], BAND),
               parallel_grain(shape[1] * smaller(shape[2], BAND)),
               work.output->dtype == DTYPE_FLOAT32 ? of_float : of_double, &work);
}

void interpolate_forward(const Array *output, const Array *input, const Array *indices, const Array *weights) {
  for_each_band((Interpolation){output, input, indices, weights}, forward_bands_float, forward_bands_double);
}

void interpolate_backward(const Array *input, const Array *output, const Array *indices, const Array *weights) {
  for_each_band((Interpolation){output, input, indices, weights}, backward_bands_float, backward_bands_double);
}
