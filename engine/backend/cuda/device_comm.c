#include "backend/cuda/device_comm.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void comm_give_up(const DeviceComm *comm, const char *format, ...) {
  char reason[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  comm->settings.give_up(comm->site, reason);
  abort();
}

void comm_check(const DeviceComm *comm, cudaError_t status, const char *call) {
  if (status != cudaSuccess) {
    comm_give_up(comm, "CUDA reports \"%s\" in %.*s, during a collective on cuda:%d", cudaGetErrorString(status),
                 (int)strcspn(call, "("), call, comm->gpu->index);
  }
}

void comm_enter(const DeviceComm *comm) { COMM_CHECK(comm, cudaSetDevice(comm->gpu->index)); }

void comm_leave(const DeviceComm *comm) {
  if (pthread_equal(pthread_self(), comm->main_thread) && cuda_gpu && cuda_gpu != comm->gpu) {
    COMM_CHECK(comm, cudaSetDevice(cuda_gpu->index));
  }
}
