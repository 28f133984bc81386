// Pooling of channels-last images, in float32 or float64. engine/backend/pooling.h says what each pass does.
#ifndef DDP_KERNELS_CPU_NN_POOLING_H
#define DDP_KERNELS_CPU_NN_POOLING_H

#include "kernels/cpu/nn/channelwise.h"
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
  const AveragePooling *averaging;
  // If set, its input lies in memory as the image does. POOL_MAX then compares what it gives in place of the image's
  // values, and POOL_UNPICK puts nothing where it gives 0 or less. It has no addend or grad.
  const ChannelAffine *affine;
} Pooling;

void pool_images(PoolingPass pass, const Pooling *pooling);

// Writes `count` pixels of what POOL_UNPICK gives, from pixel `first` of the batch on, to `pixels` instead of the
// image.
void unpick_pixels(const Pooling *pooling, void *pixels, int64_t first, int64_t count);

#endif
