// Where the caching allocator gets a GPU's blocks. It may ask about any GPU, not only the current one.
#ifndef DDP_BACKEND_CUDA_MEMORY_H
#define DDP_BACKEND_CUDA_MEMORY_H

#include "backend/cuda/host.h"

extern const MemorySource cuda_memory;

#endif
