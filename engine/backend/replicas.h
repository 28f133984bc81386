// What the data-parallel wrapper asks of a device that the host must not wait for. Valid as C and as CUDA C++.
//
// Both lists are host memory that lasts for the call. However long, each takes few launches.
#ifndef DDP_BACKEND_REPLICAS_H
#define DDP_BACKEND_REPLICAS_H

#include "kernels/replicas.h"

typedef struct ReplicaKernels {
  // The dtypes are the same, or both real and one of them 16 bits wide.
  void (*copy)(DType to, DType from, const CopyItem *items, int count);

  DigestReader *(*new_reader)(void);
  void (*free_reader)(DigestReader *reader); // It never fails.

  // Queues a hash of the items' bits, which depends on nothing else but their sizes and seeds.
  void (*start_digest)(DigestReader *reader, const DigestItem *items, int count);

  // Returns false if the last one has not arrived, unless it is told to wait.
  bool (*read_digest)(DigestReader *reader, bool wait, uint64_t *digest);
} ReplicaKernels;

#endif
