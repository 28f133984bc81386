// The window that a convolution or a pooling slides over an image. Valid as C and as CUDA C++.
//
// A tap is one element of the window. Along each axis, tap t of the window at output position o lies on input position
// o * stride - padding + t * dilation, which may be outside the image.
#ifndef DDP_KERNELS_WINDOW_H
#define DDP_KERNELS_WINDOW_H

#include "kernels/array.h"

typedef struct WindowAxis {
  int64_t size, stride, padding, dilation;
} WindowAxis;

typedef struct Window {
  WindowAxis rows, columns;
} Window;

// From `begin` up to, but without, `end`. It may be empty.
typedef struct Span {
  int64_t begin, end;
} Span;

PORTABLE int64_t window_extent(const WindowAxis *axis) { return (axis->size - 1) * axis->dilation + 1; }

PORTABLE int64_t window_tap(const WindowAxis *axis, int64_t position, int64_t tap) {
  return position * axis->stride - axis->padding + tap * axis->dilation;
}

// The taps that lie inside an input of `length`.
PORTABLE Span window_taps_inside(const WindowAxis *axis, int64_t position, int64_t length) {
  int64_t first = window_tap(axis, position, 0);
  Span taps = {0, axis->size};
  if (first < 0) {
    taps.begin = (axis->dilation - 1 - first) / axis->dilation;
  }
  if (first + window_extent(axis) > length) {
    taps.end = (length - first + axis->dilation - 1) / axis->dilation;
  }
  return taps;
}

// Average pooling. Its window has no dilation.
typedef struct AveragePooling {
  Window window;
  bool is_adaptive; // The windows share the input out evenly, and `window` is not used.
  bool counts_padding;
  int64_t divisor; // If not 0, it replaces the count.
} AveragePooling;

// The input positions that one output position averages along an axis, and how many they count for.
typedef struct AveragedSpan {
  int64_t begin, end, count;
} AveragedSpan;

PORTABLE AveragedSpan averaged_span(const AveragePooling *average, const WindowAxis *axis, int64_t position,
                                    int64_t input_length, int64_t output_length) {
  AveragedSpan span;
  if (average->is_adaptive) {
    span.begin = position * input_length / output_length;
    span.end = ((position + 1) * input_length + output_length - 1) / output_length;
    span.count = span.end - span.begin;
    return span;
  }
  int64_t first = window_tap(axis, position, 0), end = first + axis->size, padded_end = input_length + axis->padding;
  span.begin = first > 0 ? first : 0;
  span.end = end < input_length ? end : input_length;
  span.count = average->counts_padding ? (end < padded_end ? end : padded_end) - first : span.end - span.begin;
  return span;
}

#endif
