// The kernels of kernels/ctc.h.
#ifndef DDP_KERNELS_CPU_LOSS_CTC_H
#define DDP_KERNELS_CPU_LOSS_CTC_H

#include "kernels/ctc.h"

void ctc_forward(const Ctc *ctc);
void ctc_backward(const Array *gradient, const Ctc *ctc);

#endif
