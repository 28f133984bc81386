// The work that oneDNN takes. Each function returns false, having done nothing, if the library has no fast kernel for
// its arguments or the engine was built without it.
#ifndef DDP_BACKEND_CPU_ONEDNN_ONEDNN_H
#define DDP_BACKEND_CPU_ONEDNN_ONEDNN_H

#include "backend/convolution.h"

// NULL without the library.
const char *onednn_version(void);

// As cpu_matmul.
bool onednn_matmul(const Array *output, const Array *left, const Array *right, bool accumulate);

bool onednn_convolve(ConvolutionPass pass, const Convolution *convolution);

#endif
