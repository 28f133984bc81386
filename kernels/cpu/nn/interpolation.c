// An item of work is a band of the inner dimension, along the whole length: what neighbouring results share is then
// still in the cache, and no two threads add to one place.
#include "kernels/cpu/nn/interpolation.h"

#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

enum { BAND = 1024 };

typedef struct Blend {
  const Array *blended, *source, *positions, *weights;
} Blend;

// Where a band starts in each array, and how wide it is.
typedef struct Band {
  int64_t blended, source, count;
} Band;

ALWAYS_INLINE Band band_at(const Blend *blend, int64_t item) {
  int64_t inner = blend->source->shape[2], bands = pieces_of(inner, BAND);
  int64_t outer = item / bands, first = item % bands * BAND;
  return (Band){outer * blend->blended->shape[1] * inner + first, outer * blend->source->shape[1] * inner + first,
                smaller(BAND, inner - first)};
}

#define LOOPS "kernels/cpu/nn/interpolation.inc"
#include "kernels/cpu/for_reals.inc"

static void for_each_band(Blend blend, RangeFunction of_float, RangeFunction of_double) {
  const int64_t *shape = blend.blended->shape;
  parallel_for(shape[0] * pieces_of(shape[2], BAND), parallel_grain(shape[1] * smaller(shape[2], BAND)),
               blend.blended->dtype == DTYPE_FLOAT32 ? of_float : of_double, &blend);
}

void interpolate_forward(const Array *blended, const Array *source, const Array *positions, const Array *weights) {
  for_each_band((Blend){blended, source, positions, weights}, blend_bands_float, blend_bands_double);
}

void interpolate_backward(const Array *source, const Array *blended, const Array *positions, const Array *weights) {
  for_each_band((Blend){blended, source, positions, weights}, spread_bands_float, spread_bands_double);
}
