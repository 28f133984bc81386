// Ends a rank whose exchange has failed or stands still.
//
// NCCL's kernels spin for ever on a lost peer, and the main thread may then be stuck in almost any CUDA call. So a
// thread watches, and it makes no CUDA call itself: the stream reports each finished exchange to host memory. It does
// not abort the communicator, since the main thread would then go on with wrong data, and might save it.
#ifndef DDP_BACKEND_CUDA_NCCL_WATCHDOG_H
#define DDP_BACKEND_CUDA_NCCL_WATCHDOG_H

#include "backend/cuda/device_comm.h"

void watchdog_start(DeviceComm *comm);
void watchdog_expect(DeviceComm *comm); // That the stream will get to what has been queued so far.
void watchdog_stop(DeviceComm *comm);

#endif
