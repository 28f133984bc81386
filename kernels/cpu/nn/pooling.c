// Vectors run along the channels. Threads share out what is written: rows of pooled pixels, or pixels of the image,
// each of which collects from the windows that cover it. The backward of averages goes by whole samples.
#include "kernels/cpu/nn/pooling.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/bits.h"

// Channels go this many at a time, so that their maxima stay in registers.
enum { LANES = 16, FEW_LANES = 4 };

// A float32 sum over more pixels than this would lose digits.
enum { LARGE_WINDOW = 4096, SUMMED_CHANNELS = 256 };

// The window of one pooled pixel. Offsets count elements.
typedef struct Visit {
  int64_t pooled, image; // Of the pixel, and of the window's first tap.
  int64_t row_step, column_step, taps_in_row;
  Span rows, columns; // The taps inside the image.
  void *indices;
  bool has_wide_indices;
  bool is_affine, has_relu;
  const void *input, *center, *scale, *offset; // Of Pooling.affine. `image` counts in the input too.
} Visit;

ALWAYS_INLINE Visit visit_row(const Pooling *pooling, int64_t sample, int64_t y, bool is_affine) {
  const ChannelAffine *affine = pooling->affine;
  const Window *window = pooling->window;
  const int64_t *shape = pooling->image->shape, *pooled = pooling->pooled->shape;
  int64_t row = sample * shape[2] + window_tap(&window->rows, y, 0);
  return (Visit){.pooled = (sample * pooled[2] + y) * pooled[3] * shape[1],
                 .image = (row * shape[3] - window->columns.padding) * shape[1],
                 .row_step = window->rows.dilation * shape[3] * shape[1],
                 .column_step = window->columns.dilation * shape[1],
                 .taps_in_row = window->columns.size,
                 .rows = window_taps_inside(&window->rows, y, shape[2]),
                 .indices = pooling->indices->data,
                 .has_wide_indices = pooling->indices->dtype == DTYPE_INT32,
                 .is_affine = is_affine,
                 .has_relu = is_affine && affine->has_relu,
                 .input = is_affine ? affine->input->data : NULL,
                 .center = is_affine ? affine->center->data : NULL,
                 .scale = is_affine ? affine->scale->data : NULL,
                 .offset = is_affine ? affine->offset->data : NULL};
}

// Loops that change the width of their values are vectorised in pieces that meet in memory, which stalls. These stay
// in registers.
typedef uint8_t NarrowIndices __attribute__((vector_size(LANES)));
typedef uint16_t HalfIndices __attribute__((vector_size(2 * LANES)));
typedef int32_t WideIndices __attribute__((vector_size(4 * LANES)));
typedef int32_t FewIndices __attribute__((vector_size(4 * FEW_LANES)));

ALWAYS_INLINE void store_indices(const Visit *visit, int64_t channel, const int32_t *indices, int lanes) {
  uint8_t *narrow = (uint8_t *)visit->indices + visit->pooled + channel;
  if (visit->has_wide_indices) {
    for (int lane = 0; lane < lanes; lane++) {
      ((int32_t *)visit->indices)[visit->pooled + channel + lane] = indices[lane];
    }
  } else if (lanes == LANES) {
    WideIndices wide;
    memcpy(&wide, indices, sizeof wide);
    NarrowIndices bytes = __builtin_convertvector(__builtin_convertvector(wide, HalfIndices), NarrowIndices);
    memcpy(narrow, &bytes, sizeof bytes);
  } else {
    for (int lane = 0; lane < lanes; lane++) {
      narrow[lane] = (uint8_t)indices[lane];
    }
  }
}

ALWAYS_INLINE void load_indices(const Visit *visit, int64_t channel, int32_t *indices, int lanes) {
  if (visit->has_wide_indices) {
    for (int lane = 0; lane < lanes; lane++) {
      indices[lane] = ((const int32_t *)visit->indices)[visit->pooled + channel + lane];
    }
    return;
  }
  const uint8_t *narrow = (const uint8_t *)visit->indices + visit->pooled + channel;
  if (lanes == LANES) {
    NarrowIndices bytes;
    memcpy(&bytes, narrow, sizeof bytes);
    WideIndices wide = __builtin_convertvector(__builtin_convertvector(bytes, HalfIndices), WideIndices);
    memcpy(indices, &wide, sizeof wide);
  } else if (lanes == FEW_LANES) {
    FewIndices few = {narrow[0], narrow[1], narrow[2], narrow[3]};
    memcpy(indices, &few, sizeof few);
  } else {
    indices[0] = narrow[0];
  }
}

typedef uint32_t WideBits __attribute__((vector_size(4 * LANES)));

ALWAYS_INLINE void widen_lanes(float *to, const uint16_t *from, int lanes) {
  if (lanes == LANES) {
    HalfIndices halves;
    memcpy(&halves, from, sizeof halves);
    WideBits bits = __builtin_convertvector(halves, WideBits) << 16;
    memcpy(to, &bits, sizeof bits);
    return;
  }
  for (int lane = 0; lane < lanes; lane++) {
    to[lane] = float_of_bfloat16(from[lane]);
  }
}

// The values need no rounding.
ALWAYS_INLINE void narrow_lanes(uint16_t *to, const float *from, int lanes) {
  if (lanes == LANES) {
    WideBits bits;
    memcpy(&bits, from, sizeof bits);
    HalfIndices halves = __builtin_convertvector(bits >> 16, HalfIndices);
    memcpy(to, &halves, sizeof halves);
    return;
  }
  for (int lane = 0; lane < lanes; lane++) {
    to[lane] = (uint16_t)(bits_of_float(from[lane]) >> 16);
  }
}

// A division of 64 bits takes some processors as long as a short row of pixels.
ALWAYS_INLINE int64_t quotient(int64_t dividend, int64_t divisor) {
  return (dividend | divisor) > INT32_MAX ? dividend / divisor : (int32_t)dividend / (int32_t)divisor;
}

// Those of the `windows` that reach over any of the `positions`.
ALWAYS_INLINE Span windows_over(const WindowAxis *axis, Span positions, int64_t windows) {
  int64_t before = positions.begin + axis->padding - window_extent(axis);
  return (Span){before < 0 ? 0 : quotient(before, axis->stride) + 1,
                smaller(quotient(positions.end - 1 + axis->padding, axis->stride) + 1, windows)};
}

ALWAYS_INLINE bool tiles_exactly(const WindowAxis *axis, int64_t windows, int64_t length) {
  return axis->dilation == 1 && axis->stride == axis->size && window_tap(axis, windows, 0) >= length;
}

#define LOOPS "kernels/cpu/nn/pooling.inc"
#include "kernels/cpu/nn/for_activations.inc"

void max_pool_backward_pixels(const Pooling *pooling, void *pixels, int64_t first, int64_t count) {
  if (pooling->image->dtype == DTYPE_FLOAT32) {
    max_pool_backward_pixels_float(pooling, pixels, first, count);
  } else if (pooling->image->dtype == DTYPE_BFLOAT16) {
    max_pool_backward_pixels_bfloat16(pooling, pixels, first, count);
  } else {
    max_pool_backward_pixels_double(pooling, pixels, first, count);
  }
}

void pool_images(PoolingPass pass, const Pooling *pooling) {
  static const RangeFunction loops[][3] = {
      [POOL_MAX] = {max_rows_float, max_rows_double, max_rows_bfloat16},
      [POOL_MAX_GATHER] = {max_gather_rows_float, max_gather_rows_double, max_gather_rows_bfloat16},
      [POOL_MAX_BACKWARD] = {max_backward_range_float, max_backward_range_double, max_backward_range_bfloat16},
      [POOL_AVERAGE] = {average_rows_float, average_rows_double},
      [POOL_AVERAGE_BACKWARD] = {average_backward_samples_float, average_backward_samples_double}};
  const int64_t *shape = pooling->pooled->shape;
  int64_t values = array_numel(pooling->image);
  int64_t count = pass == POOL_MAX_BACKWARD       ? values / shape[1]
                  : pass == POOL_AVERAGE_BACKWARD ? shape[0]
                                                  : shape[0] * shape[2];
  DType dtype = pooling->image->dtype;
  parallel_for(count, parallel_grain(values / count), loops[pass][dtype == DTYPE_BFLOAT16 ? 2 : dtype == DTYPE_FLOAT64],
               (void *)pooling);
}
