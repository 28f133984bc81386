// The kernels of backend/softmax.h, for float32 and float64.
#ifndef DDP_KERNELS_CPU_NN_SOFTMAX_H
#define DDP_KERNELS_CPU_NN_SOFTMAX_H

#include "kernels/array.h"

void softmax_forward(const Array *output, const Array *input, bool is_log);
void softmax_backward(const Array *input_grad, const Array *grad, const Array *output, bool is_log);

#endif
