// Two-dimensional pooling. Valid as C and as CUDA C++.
//
// `image` is (N, C, H, W) and `pooled` is (N, C, OH, OW). Both are dense, channels-last and of one real dtype. The
// last window of an axis may reach beyond the padding. `indices` is laid out as `pooled`, and holds where in its
// window each maximum was, counted row by row from 0: as uint8 for windows of up to 256 elements, otherwise as int32.
// Results are overwritten, and are the same on every run.
#ifndef DDP_BACKEND_POOLING_H
#define DDP_BACKEND_POOLING_H

#include "kernels/window.h"

typedef struct PoolingKernels {
  // Writes `pooled` and `indices`. The first of equal values wins, but the last NaN beats all. A window that holds only
  // padding gives minus infinity, and an index outside the image.
  void (*max)(const Array *pooled, const Array *indices, const Array *image, const Window *window);

  // Reads from `image` what `indices` point to; 0 outside the image.
  void (*max_gather)(const Array *pooled, const Array *indices, const Array *image, const Window *window);

  // The transpose of `max_gather`: adds each of `pooled` to an image of zeros, at its index.
  void (*max_backward)(const Array *image, const Array *indices, const Array *pooled, const Window *window);

  void (*average)(const Array *pooled, const Array *image, const AveragePooling *average);

  // The transpose of `average`.
  void (*average_backward)(const Array *image, const Array *pooled, const AveragePooling *average);
} PoolingKernels;

#endif
