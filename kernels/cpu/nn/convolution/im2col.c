#include "kernels/cpu/nn/convolution/im2col.h"

#include <string.h>

#include "kernels/cpu/parallel.h"

#define LOOPS "kernels/cpu/nn/convolution/im2col.inc"
#include "kernels/cpu/for_reals.inc"

static int64_t taps_of(const Patches *patches) { return patches->window->rows.size * patches->window->columns.size; }

void im2col(const Patches *patches) {
  parallel_for(patches->count, parallel_grain(patches->image->shape[1] * taps_of(patches)),
               patches->image->dtype == DTYPE_FLOAT32 ? extract_pixels_float : extract_pixels_double, (void *)patches);
}

// Patches overlap, so threads share out the channels instead of the pixels.
void col2im(const Patches *patches) {
  parallel_for(patches->image->shape[1], parallel_grain(patches->count * taps_of(patches)),
               patches->image->dtype == DTYPE_FLOAT32 ? add_channels_float : add_channels_double, (void *)patches);
}

void add_rows(const Array *sums, const void *rows, int64_t count) {
  if (sums->dtype == DTYPE_FLOAT32) {
    add_rows_float(sums->data, rows, count, sums->shape[0]);
  } else {
    add_rows_double(sums->data, rows, count, sums->shape[0]);
  }
}
