// Where the caching allocator gets a GPU's blocks. It may ask about any GPU, not only the current one.
#ifndef DDP_BACKEND_CUDA_MEMORY_H
#define DDP_BACKEND_CUDA_MEMORY_H

#include "backend/cuda/host.h"

extern const MemorySource cuda_memory;

// Measures what is free on a GPU, which must be the runtime's current one, and returns how much tensors may take.
int64_t cuda_plan_memory(Device device);

#endif
