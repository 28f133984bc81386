// Two-dimensional pooling. Valid as C and as CUDA C++.
//
// `image` is (N, C, H, W) and `pooled` is (N, C, OH, OW). Both are dense, channels-last and of one real dtype. The
// last window of an axis may reach beyond the padding. `taps` is laid out as `pooled`, and holds which tap of its
// window each maximum came from, counted row by row from 0: as uint8 for up to 256 taps, otherwise as int32.
// Results are overwritten, and are the same on every run.
#ifndef DDP_BACKEND_POOLING_H
#define DDP_BACKEND_POOLING_H

#include "kernels/window.h"

typedef struct PoolingKernels {
  // Writes `pooled` and `taps`. The first of equal values wins, but the last NaN beats all. A window that holds only
  // padding gives minus infinity, and a tap outside the image.
  void (*max)(const Array *pooled, const Array *taps, const Array *image, const Window *window);

  // Reads from `image` what `taps` point to; 0 outside the image.
  void (*max_gather)(const Array *pooled, const Array *taps, const Array *image, const Window *window);

  // The transpose of `pick`: adds each of `pooled` to an image of zeros, where its tap points.
  void (*max_backward)(const Array *image, const Array *taps, const Array *pooled, const Window *window);

  void (*average)(const Array *pooled, const Array *image, const AveragePooling *averaging);

  // The transpose of `average`.
  void (*average_backward)(const Array *image, const Array *pooled, const AveragePooling *averaging);
} PoolingKernels;

#endif
