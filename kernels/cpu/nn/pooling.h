// Pooling of channels-last images, in float32 or float64. engine/backend/pooling.h says what each pass does.
// Max pooling also takes bfloat16, with up to MOST_BFLOAT16_CHANNELS.
#ifndef DDP_KERNELS_CPU_NN_POOLING_H
#define DDP_KERNELS_CPU_NN_POOLING_H

#include "kernels/cpu/nn/channelwise.h"
#include "kernels/window.h"

enum { MOST_BFLOAT16_CHANNELS = 4096 };

typedef enum PoolingPass {
  POOL_MAX,
  POOL_MAX_GATHER,
  POOL_MAX_BACKWARD,
  POOL_MAX_BACKWARD_DISJOINT, // Where each pixel is in just one window, and so need not be cleared first.
  POOL_AVERAGE,
  POOL_AVERAGE_BACKWARD,
} PoolingPass;

// Max pooling reads `indices` and `window`, and average pooling `average`.
typedef struct Pooling {
  const Array *image, *pooled, *indices;
  const Window *window;
  const AveragePooling *average;
  // If set, its input lies in memory as the image does. POOL_MAX then compares what it gives in place of the image's
  // values, and POOL_MAX_BACKWARD puts nothing where it gives 0 or less. It has no addend or grad.
  const ChannelAffine *affine;
} Pooling;

void pool_images(PoolingPass pass, const Pooling *pooling);

// Writes `count` pixels of what POOL_MAX_BACKWARD gives, from pixel `first` of the batch on, to `pixels` instead of the
// image.
void max_pool_backward_pixels(const Pooling *pooling, void *pixels, int64_t first, int64_t count);

#endif
