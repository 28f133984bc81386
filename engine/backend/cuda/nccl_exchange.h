// Exchanges over NCCL.
//
// Each is one call of NCCL's, or one group of calls where parts are uneven. There are two exceptions. ncclAvg
// multiplies by 1/N rounded to the dtype, so it serves for a mean only if that is exact; otherwise a kernel divides the
// sum. And NCCL's maximum drops a NaN, so for extremes of real numbers it only carries the data: each rank receives its
// part of every other's, and combines them as the host would.
//
// The communicator is non-blocking, so a call may return before its kernel is on the stream. Nothing else may be
// queued until it is; that is why an exchange goes in steps.
#ifndef DDP_BACKEND_CUDA_NCCL_EXCHANGE_H
#define DDP_BACKEND_CUDA_NCCL_EXCHANGE_H

#include "backend/cuda/device_comm.h"

void nccl_make_id(DeviceComm *comm, char id[DEVICE_COMM_ID_BYTES]);
void nccl_connect(DeviceComm *comm, const char id[DEVICE_COMM_ID_BYTES]);
bool nccl_exchange(DeviceComm *comm, const Exchange *exchange);
void nccl_disconnect(DeviceComm *comm);

// Whether NCCL has queued all that it was given. It gives up if NCCL reports an error. The caller holds the lock.
bool nccl_is_ready(const DeviceComm *comm);

#endif
