// What the parts of backend/collectives.h share: links.c has the streams, nccl.c the exchanges, watchdog.c the timeout.
#ifndef DDP_BACKEND_CUDA_DEVICE_COMM_H
#define DDP_BACKEND_CUDA_DEVICE_COMM_H

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "backend/collectives.h"
#include "backend/cuda/families.h"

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
  StreamFence *spare_markers;
  const char *_Atomic site; // Of the latest exchange.
  void *staging;            // Made when it is first needed.

  ncclComm_t communicator;
  pthread_mutex_t lock; // Guards the communicator.
  char *received;       // Device memory for the other ranks' contributions.
  int64_t *shares;      // For each rank, how much of the current piece it combines.
  int64_t done;         // Elements of the current exchange.
  int step;             // Within the current piece.
  Watchdog watchdog;
};

__attribute__((noreturn, format(printf, 2, 3))) void link_give_up(const DeviceComm *link, const char *format, ...);

void link_check(const DeviceComm *link, cudaError_t status, const char *call);
#define LINK_CHECK(link, call) link_check((link), (call), #call)

// Calls that depend on the thread's current GPU go between these.
void link_enter(const DeviceComm *link);
void link_leave(const DeviceComm *link);

double monotonic_seconds(void);

void nccl_make_id(DeviceComm *link, char token[DEVICE_COMM_ID_BYTES]);
void nccl_connect(DeviceComm *link, const char token[DEVICE_COMM_ID_BYTES]);
bool nccl_exchange(DeviceComm *link, const Exchange *exchange);
void nccl_disconnect(DeviceComm *link);

// Whether NCCL has queued all that it was given. It gives up if NCCL reports an error. The caller holds the lock.
bool nccl_is_ready(const DeviceComm *link);

void watchdog_start(DeviceComm *link);
void watchdog_expect(DeviceComm *link); // That the stream will get to what has been queued so far.
void watchdog_stop(DeviceComm *link);

#endif
