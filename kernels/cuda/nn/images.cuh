// Positions in dense, channels-last images, for the kernels that slide a window over them.
#ifndef DDP_KERNELS_CUDA_NN_IMAGES_CUH
#define DDP_KERNELS_CUDA_NN_IMAGES_CUH

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/window.h"

// Channels, offsets and `count` are of packs of neighbouring channels.
struct Images {
  void *data;
  int64_t count, channels, height, width;
  Divisor by_channels, by_height, by_width;
};

static inline Images images_of(const Array *array, int pack_size = 1) {
  int64_t count = array_numel(array) / pack_size;
  int64_t channels = array->shape[1] / pack_size, height = array->shape[2], width = array->shape[3];
  return {array->data, count, channels, height, width, divisor_of(channels), divisor_of(height), divisor_of(width)};
}

struct Place {
  int64_t sample, y, x, channel;
};

DEVICE Place place_of(const Images &images, int64_t offset) {
  int64_t pixel = divide(offset, images.by_channels), line = divide(pixel, images.by_width);
  int64_t sample = divide(line, images.by_height);
  return {sample, line - sample * images.height, pixel - line * images.width, offset - pixel * images.channels};
}

DEVICE int64_t offset_of(const Images &images, int64_t sample, int64_t y, int64_t x, int64_t channel) {
  return ((sample * images.height + y) * images.width + x) * images.channels + channel;
}

DEVICE bool is_inside(const Images &images, int64_t y, int64_t x) {
  return y >= 0 && y < images.height && x >= 0 && x < images.width;
}

struct Strides {
  Divisor rows, columns;
};

static inline Strides strides_of(const Window &window) {
  return {divisor_of(window.rows.stride), divisor_of(window.columns.stride)};
}

// Of `count` windows, those whose extent covers an input position. Gradients gather from them, and so need no atomics.
DEVICE Span windows_over(const WindowAxis &axis, const Divisor &stride, int64_t position, int64_t count) {
  int64_t padded = position + axis.padding, before = padded - window_extent(&axis);
  return {before < 0 ? 0 : divide(before, stride) + 1, lesser(divide(padded, stride) + 1, count)};
}

// Which tap of such a window lies on the position; -1 if it falls between two.
DEVICE int64_t tap_on(const WindowAxis &axis, int64_t window, int64_t position) {
  int64_t distance = position - window_tap(&axis, window, 0);
  if (axis.dilation == 1) {
    return distance;
  }
  return distance % axis.dilation == 0 ? distance / axis.dilation : -1;
}

#endif
