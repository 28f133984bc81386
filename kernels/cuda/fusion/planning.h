// Cuts a fused program into passes for the current GPU.
#ifndef DDP_KERNELS_CUDA_FUSION_PLANNING_H
#define DDP_KERNELS_CUDA_FUSION_PLANNING_H

#include "kernels/cuda/fusion/pass.h"

// Plans each pass, and hands it to `run`. All stores are in the last, so a failure leaves what is loaded as it was.
void cuda_for_each_pass(const Program *program, void (*run)(const Pass *pass));

#endif
