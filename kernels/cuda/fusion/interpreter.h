// Runs any pass in one kernel that is built with the module. It is slower than a compiled one, and gives the same bits.
#ifndef DDP_KERNELS_CUDA_FUSION_INTERPRETER_H
#define DDP_KERNELS_CUDA_FUSION_INTERPRETER_H

#include "kernels/cuda/fusion/pass.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_interpret(const Pass *pass);

#ifdef __cplusplus
}
#endif

#endif
