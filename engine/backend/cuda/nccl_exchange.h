// Exchanges over NCCL.
//
// Its reductions round a 16-bit sum after every rank, and its maximum drops a NaN. For those it only carries the
// data: each rank receives one share of every other's, combines it as the host would, and hands the result round.
// That moves as many bytes as NCCL's own ring.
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
