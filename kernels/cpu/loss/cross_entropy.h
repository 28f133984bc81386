// The loss of kernels/cross_entropy.h and its gradient, in float32 or float64.
#ifndef DDP_KERNELS_CPU_LOSS_CROSS_ENTROPY_H
#define DDP_KERNELS_CPU_LOSS_CROSS_ENTROPY_H

#include "kernels/cross_entropy.h"

// Writes `losses` and the normalizers.
void cross_entropy_forward(const Array *losses, const CrossEntropy *loss);

void cross_entropy_backward(const Array *scores_grad, const Array *grad, const CrossEntropy *loss);

#endif
