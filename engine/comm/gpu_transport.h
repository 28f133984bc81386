// How a group gets its transport for GPU memory.
#ifndef DDP_COMM_GPU_TRANSPORT_H
#define DDP_COMM_GPU_TRANSPORT_H

#include "comm/group.h"

// All ranks of the group, joined ones too, call this at the same point, on the main thread, outside the progress lock.
// It may make collectives on the host (collective.h), and must fail on all ranks or on none.
Transport *gpu_transport_new(Group *group, Device device);

#endif
