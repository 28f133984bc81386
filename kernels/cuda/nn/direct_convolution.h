// Products and convolutions without a library: for what the libraries refuse, and for products so small that
// calling cuBLAS takes longer than computing them. The families' headers say what each does. Valid as C and CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_DIRECT_CONVOLUTION_H
#define DDP_KERNELS_CUDA_NN_DIRECT_CONVOLUTION_H

#include "backend/convolution.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_multiply_directly(const Array *output, const Array *left, const Array *right, const Array *bias);

typedef enum ConvolutionPass { PASS_FORWARD, PASS_INPUT_GRADIENT, PASS_WEIGHT_GRADIENT } ConvolutionPass;

// It leaves the bias and its gradient to the caller.
void cuda_convolve_directly(ConvolutionPass pass, const Convolution *convolution);

// Adds `bias` (C) to each run of C elements in the dense `output`.
void cuda_add_bias(const Array *output, const Array *bias);

#ifdef __cplusplus
}
#endif

#endif
