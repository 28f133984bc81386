// Bilinear sampling of images at given points.
#ifndef DDP_KERNELS_GRID_SAMPLE_H
#define DDP_KERNELS_GRID_SAMPLE_H

#include "kernels/array.h"

// All arrays are contiguous and of one arithmetic real type. Pixels outside the image are zeros.
typedef struct GridSample {
  const Array *images;  // (N, C, H, W), with fewer than 2^30 pixels in one.
  const Array *x, *y;   // (N, P): each point's column and row, from 0.
  const Array *sampled; // (N, C, P)
} GridSample;

#endif
