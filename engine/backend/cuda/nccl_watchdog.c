#include "backend/cuda/nccl_watchdog.h"

#include <signal.h>
#include <stdio.h>
#include <time.h>

#include "backend/cuda/nccl_exchange.h"
#include "kernels/cuda/distributed/combine.h"

enum { NANOSECONDS = 1000000000, CHECK_EVERY_NANOSECONDS = 50000000 };

// A thread that holds the lock checks for errors itself, and may be stuck in a launch.
static void check_for_errors(DeviceComm *comm) {
  if (pthread_mutex_trylock(&comm->lock) == 0) {
    nccl_is_ready(comm);
    pthread_mutex_unlock(&comm->lock);
  }
}

static void warn(const DeviceComm *comm, const char *site, double seconds) {
  char reason[128];
  (void)snprintf(reason, sizeof reason, "still waiting for a collective on cuda:%d after %g s; the job ends at %g s",
                 comm->gpu->index, seconds, comm->settings.timeout_seconds);
  comm->settings.warn(site, reason);
}

static void *run_watchdog(void *context) {
  DeviceComm *comm = context;
  Watchdog *watchdog = &comm->watchdog;
  uint64_t seen = 0;
  bool has_warned = false;
  int64_t checks = 0; // Counted rather than timed, so that a job that was suspended has lost nothing.
  while (!watchdog->must_stop) {
    nanosleep(&(struct timespec){.tv_nsec = CHECK_EVERY_NANOSECONDS}, NULL);
    check_for_errors(comm);
    uint64_t finished = *watchdog->finished, queued = watchdog->queued;
    checks = finished == seen && finished < queued ? checks + 1 : 0;
    seen = finished;
    double waited = (double)(checks - 1) * CHECK_EVERY_NANOSECONDS / NANOSECONDS;
    double warning = comm->settings.timeout_seconds / 10;
    if (waited <= warning) {
      has_warned = false;
      continue;
    }
    const char *site = queued - finished < REMEMBERED_SITES ? watchdog->sites[finished % REMEMBERED_SITES] : NULL;
    if (!has_warned) {
      warn(comm, site, warning);
      has_warned = true;
    }
    if (waited > comm->settings.timeout_seconds) {
      comm->site = site;
      comm_give_up(comm,
                   "waited %g s for a collective on cuda:%d; another rank or its GPU has stopped, or the network is "
                   "down; if a rank needs that long, raise --timeout",
                   comm->settings.timeout_seconds, comm->gpu->index);
    }
  }
  return NULL;
}

void watchdog_start(DeviceComm *comm) {
  Watchdog *watchdog = &comm->watchdog;
  void *counter = NULL;
  COMM_CHECK(comm, cudaHostAlloc(&counter, sizeof(uint64_t), cudaHostAllocMapped));
  COMM_CHECK(comm, cudaHostGetDevicePointer((void **)&watchdog->finished_from_device, counter, 0));
  watchdog->finished = counter;
  *watchdog->finished = 0;
  // A kernel is loaded at its first launch, which may wait for all that runs. After a receive that could be for ever,
  // if the other rank is loading it too before it gets to its send.
  COMM_CHECK(comm, cuda_report_progress(watchdog->finished_from_device, 0, comm->stream));
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int refusal = pthread_create(&watchdog->thread, NULL, run_watchdog, comm);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (refusal) {
    comm_give_up(comm, "the system refuses a thread to watch the collectives on cuda:%d", comm->gpu->index);
  }
}

void watchdog_expect(DeviceComm *comm) {
  Watchdog *watchdog = &comm->watchdog;
  watchdog->sites[watchdog->queued % REMEMBERED_SITES] = comm->site;
  COMM_CHECK(comm, cuda_report_progress(watchdog->finished_from_device, ++watchdog->queued, comm->stream));
}

void watchdog_stop(DeviceComm *comm) {
  Watchdog *watchdog = &comm->watchdog;
  watchdog->must_stop = true;
  pthread_join(watchdog->thread, NULL);
  cudaFreeHost((void *)watchdog->finished);
}
