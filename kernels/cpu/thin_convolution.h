// Float32 convolution of images with very few channels, as in a network's first layer.
//
// There a pixel has too little to multiply to pay for a general kernel's set-up, and the time should go to moving the
// output. Arrays are as in engine/backend/convolution.h, with one group. `bias` may be NULL.
#ifndef DDP_KERNELS_CPU_THIN_CONVOLUTION_H
#define DDP_KERNELS_CPU_THIN_CONVOLUTION_H

#include "kernels/window.h"

typedef struct ThinConvolution {
  const Window *window;
  const Array *input, *weight, *bias, *output;
  void *scratch;
} ThinConvolution;

bool thin_convolution_suits(const ThinConvolution *convolution);
int64_t thin_convolution_scratch_bytes(const ThinConvolution *convolution);

void thin_convolution_forward(const ThinConvolution *convolution);
void thin_convolution_weight_gradient(const ThinConvolution *convolution);

#endif
