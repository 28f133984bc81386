// Ends a rank whose exchange has failed or stands still.
//
// NCCL's kernels spin for ever on a lost peer, and the main thread may then be stuck in almost any CUDA call. So a
// thread watches, and it makes no CUDA call itself: the stream reports each finished exchange to host memory. It does
// not abort the communicator, since the main thread would then go on with wrong data, and might save it.
#include <signal.h>
#include <stdio.h>
#include <time.h>

#include "backend/cuda/device_comm.h"
#include "kernels/cuda/distributed/combine.h"

enum { NANOSECONDS = 1000000000, LOOK_EVERY_NANOSECONDS = 50000000 };

double monotonic_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / NANOSECONDS;
}

// A thread that holds the lock looks for errors itself, and may be stuck in a launch.
static void look_for_errors(DeviceComm *link) {
  if (pthread_mutex_trylock(&link->lock) == 0) {
    nccl_is_ready(link);
    pthread_mutex_unlock(&link->lock);
  }
}

static void warn(const DeviceComm *link, const char *site, double seconds) {
  char reason[128];
  (void)snprintf(reason, sizeof reason, "still waiting for a collective on cuda:%d after %g s; the job ends at %g s",
                 link->gpu->index, seconds, link->settings.timeout_seconds);
  link->settings.warn(site, reason);
}

static void *watch(void *context) {
  DeviceComm *link = context;
  Watchdog *watchdog = &link->watchdog;
  uint64_t seen = 0;
  bool has_warned = false;
  int64_t looks = 0; // Counted rather than timed, so that a job that was suspended has lost nothing.
  while (!watchdog->must_stop) {
    nanosleep(&(struct timespec){.tv_nsec = LOOK_EVERY_NANOSECONDS}, NULL);
    look_for_errors(link);
    uint64_t finished = *watchdog->finished, queued = watchdog->queued;
    looks = finished == seen && finished < queued ? looks + 1 : 0;
    seen = finished;
    double waited = (double)(looks - 1) * LOOK_EVERY_NANOSECONDS / NANOSECONDS;
    double warning = link->settings.timeout_seconds / 10;
    if (waited <= warning) {
      has_warned = false;
      continue;
    }
    const char *site = queued - finished < REMEMBERED_SITES ? watchdog->sites[finished % REMEMBERED_SITES] : NULL;
    if (!has_warned) {
      warn(link, site, warning);
      has_warned = true;
    }
    if (waited > link->settings.timeout_seconds) {
      link->site = site;
      link_give_up(link,
                   "waited %g s for a collective on cuda:%d; another rank or its GPU has stopped, or the network is "
                   "down; if a rank needs that long, raise --timeout",
                   link->settings.timeout_seconds, link->gpu->index);
    }
  }
  return NULL;
}

void watchdog_start(DeviceComm *link) {
  Watchdog *watchdog = &link->watchdog;
  void *counter = NULL;
  LINK_CHECK(link, cudaHostAlloc(&counter, sizeof(uint64_t), cudaHostAllocMapped));
  LINK_CHECK(link, cudaHostGetDevicePointer((void **)&watchdog->finished_from_device, counter, 0));
  watchdog->finished = counter;
  *watchdog->finished = 0;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int refusal = pthread_create(&watchdog->thread, NULL, watch, link);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (refusal) {
    link_give_up(link, "the system refuses a thread to watch the collectives on cuda:%d", link->gpu->index);
  }
}

void watchdog_expect(DeviceComm *link) {
  Watchdog *watchdog = &link->watchdog;
  watchdog->sites[watchdog->queued % REMEMBERED_SITES] = link->site;
  LINK_CHECK(link, cuda_report_progress(watchdog->finished_from_device, ++watchdog->queued, link->stream));
}

void watchdog_stop(DeviceComm *link) {
  Watchdog *watchdog = &link->watchdog;
  watchdog->must_stop = true;
  pthread_join(watchdog->thread, NULL);
  cudaFreeHost((void *)watchdog->finished);
}
