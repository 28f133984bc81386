// Pooling of channels-last images, in float32 or float64. engine/backend/pooling.h says what each pass does.
#ifndef DDP_KERNELS_CPU_POOLING_H
#define DDP_KERNELS_CPU_POOLING_H

#include "kernels/window.h"

typedef enum PoolingPass {
  POOL_MAX,
  POOL_PICK,
  POOL_UNPICK,
  POOL_UNPICK_TILES, // What POOL_UNPICK becomes when each pixel is in just one window, and so need not be cleared.
  POOL_AVERAGE,
  POOL_SPREAD,
} PoolingPass;

// Either `taps` and `window` are set, or `averaging`.
typedef struct Pooling {
  const Array *image, *pooled, *taps;
  const Window *window;
  const Averaging *averaging;
} Pooling;

void pool_images(PoolingPass pass, const Pooling *pooling);

#endif
