// Convolution, as kernels/convolution.h defines it. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_CONVOLUTION_H
#define DDP_BACKEND_CONVOLUTION_H

#include "kernels/convolution.h"

typedef struct ConvolutionKernels {
  // Writes `output`, and adds `bias`.
  void (*forward)(const Convolution *convolution);

  // Writes the input's gradient to `input`, from the output's in `output`. There is no `bias`.
  void (*input_gradient)(const Convolution *convolution);

  // Writes the gradients of the weight and the bias to `weight` and `bias`, from the output's in `output`.
  // Those two may be float32 though the others are bfloat16.
  void (*weight_gradient)(const Convolution *convolution);

  // Optional. Whether the first two should be given a float32 weight with bfloat16 images, rather than a rounded copy.
  bool (*rounds_weights)(void);

  // If so, a weight may be channels-last too, and autocast makes its copy that way.
  bool prefers_channels_last_weights;
} ConvolutionKernels;

#endif
