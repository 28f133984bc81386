// The loss of kernels/label_loss.h and its gradient, in float32 or float64.
#ifndef DDP_KERNELS_CPU_LABEL_LOSS_H
#define DDP_KERNELS_CPU_LABEL_LOSS_H

#include "kernels/label_loss.h"

// Writes `losses` and the normalizers.
void label_losses(const Array *losses, const LabelLoss *loss);

void label_loss_gradient(const Array *scores_grad, const Array *grad, const LabelLoss *loss);

#endif
