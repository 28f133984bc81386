// The optimisers' kernels for the CPU. engine/backend/optimizers.h says what each does.
#ifndef DDP_KERNELS_CPU_OPTIM_OPTIMIZERS_H
#define DDP_KERNELS_CPU_OPTIM_OPTIMIZERS_H

#include "kernels/math/optimizers.h"

void cpu_optimizer_step(const OptimizerSettings *settings, DType dtype, const OptimizerItem *items, int count);

#endif
