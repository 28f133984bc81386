// The CUDA module's way back to the engine, and the state that its parts share.
#ifndef DDP_BACKEND_CUDA_HOST_H
#define DDP_BACKEND_CUDA_HOST_H

#include "backend/module.h"
#include "kernels/cuda/runtime.h"

extern const ModuleHost *cuda_host;
void cuda_set_host(const ModuleHost *host);

// Its launches and host waits are counted in kernels/cuda/runtime.h.
extern ModuleStats cuda_stats;

// An entry is filled when its GPU is first selected. Unlike `cuda_gpu`, it may then be read on any thread.
extern Gpu cuda_gpus[MAX_GPUS];

#endif
