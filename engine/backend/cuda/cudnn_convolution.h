// One pass of a convolution through cuDNN.
#ifndef DDP_BACKEND_CUDA_CUDNN_CONVOLUTION_H
#define DDP_BACKEND_CUDA_CUDNN_CONVOLUTION_H

#include "kernels/convolution.h"

// The arrays are aligned to VECTOR_BYTES, and only the forward pass has a bias. Returns false if cuDNN has no
// repeatable engine for them.
bool convolve_in_library(ConvolutionPass pass, const Convolution *convolution);

#endif
