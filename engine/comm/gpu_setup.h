// Chooses a group's transport for GPU memory: NCCL, or copies through the host where ranks share a GPU.
// DDP_GPU_TRANSPORT overrides the choice.
#ifndef DDP_COMM_GPU_SETUP_H
#define DDP_COMM_GPU_SETUP_H

#include "comm/group.h"

// All ranks of the group, joined ones too, call this at the same point, on the main thread, outside the progress lock.
// It makes collectives on the host, and fails on all ranks or on none.
Transport *gpu_transport_open(Group *group, Device device);

// For a channel (channel.h). It sends nothing, and waits for no other rank.
Transport *gpu_transport_for_channel(Group *channel, Device device);

#endif
