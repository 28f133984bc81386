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

#endif
