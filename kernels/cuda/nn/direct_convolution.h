// Convolution without a library, for what cuDNN refuses. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_DIRECT_CONVOLUTION_H
#define DDP_KERNELS_CUDA_NN_DIRECT_CONVOLUTION_H

#include "kernels/convolution.h"

#ifdef __cplusplus
extern "C" {
#endif

// It leaves the bias and its gradient to the caller.
void cuda_direct_convolution(ConvolutionPass pass, const Convolution *convolution);

#ifdef __cplusplus
}
#endif

#endif
