// One pass of a convolution through cuDNN, without the bias.
#ifndef DDP_BACKEND_CUDA_CUDNN_CONVOLUTION_H
#define DDP_BACKEND_CUDA_CUDNN_CONVOLUTION_H

#include "kernels/convolution.h"

// Dense, channels-last memory that is aligned to 16 bytes. That goes for the weight too.
typedef struct ConvolutionData {
  void *input, *weight, *output;
} ConvolutionData;

// Takes only sizes from `convolution`. Returns false if cuDNN has no repeatable algorithm for them.
bool convolve_in_library(ConvolutionPass pass, const Convolution *convolution, const ConvolutionData *data);

#endif
