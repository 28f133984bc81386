// bfloat16 arithmetic by oneDNN, where the processor has instructions for it. Each function returns false, having done
// nothing, where it would be no faster than float32 arithmetic on upcast copies.
#ifndef DDP_BACKEND_CPU_ONEDNN_BFLOAT16_H
#define DDP_BACKEND_CPU_ONEDNN_BFLOAT16_H

#include "backend/cpu/onednn/onednn.h"

// As MatmulKernels.multiply.
bool onednn_matmul_bfloat16(const Array *output, const Array *left, const Array *right, const Array *bias);

bool onednn_convolve_bfloat16(ConvolutionPass pass, const Convolution *convolution);

#endif
