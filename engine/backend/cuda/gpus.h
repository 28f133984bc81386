// Counts the GPUs, and sets each up when it is first used. backend/module.h says what these do.
#ifndef DDP_BACKEND_CUDA_GPUS_H
#define DDP_BACKEND_CUDA_GPUS_H

#include "backend/cuda/host.h"

int cuda_count_devices(const char **reason);
void cuda_select(Device device);

#endif
