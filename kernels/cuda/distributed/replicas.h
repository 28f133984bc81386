// The entries of ReplicaKernels on a GPU. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_DISTRIBUTED_REPLICAS_H
#define DDP_KERNELS_CUDA_DISTRIBUTED_REPLICAS_H

#include "kernels/replicas.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_replicas_copy(DType to, DType from, const CopyItem *items, int count);
DigestReader *cuda_replicas_new_reader(void);
void cuda_replicas_free_reader(DigestReader *reader);
void cuda_replicas_start_digest(DigestReader *reader, const DigestItem *items, int count);
bool cuda_replicas_read_digest(DigestReader *reader, bool wait, uint64_t *digest);

#ifdef __cplusplus
}
#endif

#endif
