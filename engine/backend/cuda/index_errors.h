// Indices that are out of range. A kernel notes the first in host memory, and the next wait for the GPU, or poll,
// raises it. So checking makes the host wait for nothing, and a bad index leaves the CUDA context sound.
#ifndef DDP_BACKEND_CUDA_INDEX_ERRORS_H
#define DDP_BACKEND_CUDA_INDEX_ERRORS_H

#include "backend/cuda/host.h"

void cuda_check_indices(const Array *indices, const IndexCheck *check);

// Whether a kernel has met a bad index by now. It waits for nothing.
bool cuda_has_index_fault(Device device);

// Fails if a kernel has met a bad index on the current GPU, whose stream must be idle.
void cuda_raise_index_fault(void);

#endif
