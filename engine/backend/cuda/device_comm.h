// The communicator of backend/collectives.h. collectives.c has its streams, nccl_exchange.c its exchanges, and
// nccl_watchdog.c its timeout.
#ifndef DDP_BACKEND_CUDA_DEVICE_COMM_H
#define DDP_BACKEND_CUDA_DEVICE_COMM_H

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "backend/collectives.h"
#include "backend/cuda/host.h"

enum { REMEMBERED_SITES = 1024 };

typedef struct Watchdog {
  pthread_t thread;
  atomic_bool must_stop;
  _Atomic uint64_t queued;        // How many exchanges the host has queued.
  volatile uint64_t *finished;    // How many the device has run: host memory that it writes.
  uint64_t *finished_from_device; // The same memory.
  const char *_Atomic sites[REMEMBERED_SITES];
} Watchdog;

struct DeviceComm {
  DeviceCommSettings settings;
  const Gpu *gpu;
  cudaStream_t stream;
  pthread_t main_thread;
  StreamFence *spare_fences;
  const char *_Atomic site; // Of the latest exchange.
  void *staging;            // Made when it is first needed.

  ncclComm_t nccl;
  pthread_mutex_t lock; // Guards the communicator.
  char *received;       // Device memory for the other ranks' contributions to an extreme.
  int64_t *shares;      // For each rank, how much of an all-reduce's extremes it finds.
  int step;             // Of the current exchange.
  Watchdog watchdog;
};

__attribute__((noreturn, format(printf, 2, 3))) void comm_give_up(const DeviceComm *comm, const char *format, ...);

void comm_check(const DeviceComm *comm, cudaError_t status, const char *call);
#define COMM_CHECK(comm, call) comm_check((comm), (call), #call)

// Calls that depend on the thread's current GPU go between these.
void comm_enter(const DeviceComm *comm);
void comm_leave(const DeviceComm *comm);

#endif
