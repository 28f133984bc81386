// The sampling of kernels/grid_sample.h.
#ifndef DDP_BACKEND_GRID_SAMPLE_H
#define DDP_BACKEND_GRID_SAMPLE_H

#include "kernels/grid_sample.h"

typedef struct GridSampleKernels {
  void (*forward)(const GridSample *sample);

  // `gradients` is given that of `sampled`, and zeros for the others, which it adds to. Its `images` may be NULL, and
  // so may `x` and `y` together.
  void (*backward)(const GridSample *gradients, const GridSample *sample);
} GridSampleKernels;

#endif
