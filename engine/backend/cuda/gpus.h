// The parts of the module that serve its table: devices, their memory, and transfers.
#ifndef DDP_BACKEND_CUDA_GPUS_H
#define DDP_BACKEND_CUDA_GPUS_H

#include "backend/cuda/families.h"

int cuda_count_devices(const char **reason);
void cuda_select(Device device);

extern const MemorySource cuda_memory;

void cuda_upload(void *device_data, const void *host_data, int64_t bytes);
void cuda_download(void *host_data, const void *device_data, int64_t bytes);
void cuda_synchronize(void);

void cuda_check_indices(const Array *indices, const IndexCheck *check);

// Fails if a kernel has met a bad index on the current GPU, whose stream must be idle.
void cuda_raise_index_fault(void);

void cuda_poll_index_fault(void);

#endif
