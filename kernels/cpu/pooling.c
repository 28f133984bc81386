// Vectors run along the channels. Threads share out the lines of pooled pixels, or whole samples when they add to an
// image, since windows may overlap.
#include "kernels/cpu/pooling.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/parallel.h"

// Channels go this many at a time, so that their maxima stay in registers.
enum { LANES = 16 };

// The window of one pooled pixel. Offsets count elements.
typedef struct Visit {
  int64_t pooled, image; // Of the pixel, and of the window's first tap.
  int64_t row_step, column_step, taps_in_row;
  Span rows, columns; // The taps inside the image.
  void *taps;
  bool has_wide_taps;
} Visit;

ALWAYS_INLINE Visit visit_line(const Pooling *pooling, int64_t line) {
  const Window *window = pooling->window;
  const int64_t *shape = pooling->image->shape, *pooled = pooling->pooled->shape;
  int64_t y = line % pooled[2], row = line / pooled[2] * shape[2] + window_tap(&window->rows, y, 0);
  return (Visit){.pooled = line * pooled[3] * shape[1],
                 .image = (row * shape[3] - window->columns.padding) * shape[1],
                 .row_step = window->rows.dilation * shape[3] * shape[1],
                 .column_step = window->columns.dilation * shape[1],
                 .taps_in_row = window->columns.size,
                 .rows = window_taps_inside(&window->rows, y, shape[2]),
                 .taps = pooling->taps->data,
                 .has_wide_taps = pooling->taps->dtype == DTYPE_INT32};
}

ALWAYS_INLINE void store_taps(const Visit *visit, int64_t channel, const int32_t *taps, int lanes) {
  if (visit->has_wide_taps) {
    memcpy((int32_t *)visit->taps + visit->pooled + channel, taps, lanes * sizeof *taps);
    return;
  }
  uint8_t *narrow = (uint8_t *)visit->taps + visit->pooled + channel;
#pragma omp simd
  for (int lane = 0; lane < lanes; lane++) {
    narrow[lane] = (uint8_t)taps[lane];
  }
}

ALWAYS_INLINE void load_taps(const Visit *visit, int64_t channel, int32_t *taps, int lanes) {
  if (visit->has_wide_taps) {
    memcpy(taps, (const int32_t *)visit->taps + visit->pooled + channel, lanes * sizeof *taps);
    return;
  }
  const uint8_t *narrow = (const uint8_t *)visit->taps + visit->pooled + channel;
#pragma omp simd
  for (int lane = 0; lane < lanes; lane++) {
    taps[lane] = narrow[lane];
  }
}

#define LOOPS "kernels/cpu/pooling.inc"
#include "kernels/cpu/for_reals.inc"

static bool tiles_exactly(const WindowAxis *axis, int64_t windows, int64_t length) {
  return axis->dilation == 1 && axis->stride == axis->size && window_tap(axis, windows, 0) >= length;
}

void pool_images(PoolingPass pass, const Pooling *pooling) {
  static const RangeFunction loops[][2] = {[POOL_MAX] = {max_lines_float, max_lines_double},
                                           [POOL_PICK] = {pick_lines_float, pick_lines_double},
                                           [POOL_UNPICK] = {unpick_samples_float, unpick_samples_double},
                                           [POOL_UNPICK_TILES] = {unpick_lines_float, unpick_lines_double},
                                           [POOL_AVERAGE] = {average_lines_float, average_lines_double},
                                           [POOL_SPREAD] = {spread_samples_float, spread_samples_double}};
  const int64_t *shape = pooling->pooled->shape;
  if (pass == POOL_UNPICK && tiles_exactly(&pooling->window->rows, shape[2], pooling->image->shape[2]) &&
      tiles_exactly(&pooling->window->columns, shape[3], pooling->image->shape[3])) {
    pass = POOL_UNPICK_TILES;
  }
  int64_t count = pass == POOL_UNPICK || pass == POOL_SPREAD ? shape[0] : shape[0] * shape[2];
  parallel_for(count, parallel_grain(array_numel(pooling->image) / count),
               loops[pass][pooling->image->dtype == DTYPE_FLOAT64], (void *)pooling);
}
