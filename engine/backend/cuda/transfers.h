// Copies between the host and the current GPU, and the waits for it.
//
// An upload is put in a ring of pinned segments, and the host goes on. A large one then crosses on a stream of its own
// into the segment's buffer on the device, while the kernels that were queued before it still run; the compute stream
// only makes the last, short copy. The ring grows while the host is ahead of the GPU, and it waits only at the limit.
#ifndef DDP_BACKEND_CUDA_TRANSFERS_H
#define DDP_BACKEND_CUDA_TRANSFERS_H

#include "backend/cuda/host.h"

void cuda_upload(void *device_data, const void *host_data, int64_t bytes);
void cuda_download(void *host_data, const void *device_data, int64_t bytes);
void cuda_synchronize(void);

// As Module.poll_index_fault.
void cuda_poll_index_fault(void);

#endif
