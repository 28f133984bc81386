// Fused programs on a GPU.
#ifndef DDP_BACKEND_CUDA_FUSION_PROGRAMS_H
#define DDP_BACKEND_CUDA_FUSION_PROGRAMS_H

#include "backend/fusion.h"

// NULL without NVRTC, and `reason` then says why.
const FusionKernels *cuda_fusion_kernels(const char **reason);

#endif
