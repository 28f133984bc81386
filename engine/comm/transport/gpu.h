// Transfers of GPU memory, on the device's exchange stream (backend/collectives.h). Each transport takes over its link.
#ifndef DDP_COMM_TRANSPORT_GPU_H
#define DDP_COMM_TRANSPORT_GPU_H

#include "backend/collectives.h"
#include "comm/transport/transport.h"

// The link must be connected.
Transport *transport_over_nccl(const CollectiveKernels *kernels, DeviceComm *link);

// Through pinned memory and the `host` transport, for ranks that share a GPU, which NCCL refuses.
Transport *transport_through_host(const CollectiveKernels *kernels, DeviceComm *link, Transport *host, int rank,
                                  int ranks);

typedef struct GpuAddress {
  char host[256], uuid[DEVICE_UUID_BYTES];
  bool allows_nccl;
} GpuAddress;

// For a pair (pair.h). It chooses between the two ways above during its first transfer, and connects the link then,
// so that the main thread need not wait for the other rank.
Transport *transport_between_two_gpus(const CollectiveKernels *kernels, DeviceComm *link, Transport *host, int rank,
                                      const GpuAddress *own);

#endif
