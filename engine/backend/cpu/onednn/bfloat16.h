// bfloat16 arithmetic by oneDNN. A function returns false, having done nothing, where it would be no faster than
// float32 arithmetic.
#ifndef DDP_BACKEND_CPU_ONEDNN_BFLOAT16_H
#define DDP_BACKEND_CPU_ONEDNN_BFLOAT16_H

#include "backend/cpu/onednn/onednn.h"

// What the library finds in this processor: AVX512_BF16, and AMX.
bool onednn_has_bfloat16(void);
bool onednn_has_amx(void);

// As MatmulKernels.multiply, for two bfloat16 factors.
bool onednn_matmul_bfloat16(const Array *output, const Array *left, const Array *right, const Array *bias);

bool onednn_convolve_bfloat16(ConvolutionPass pass, const Convolution *convolution);

#endif
