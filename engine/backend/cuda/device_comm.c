// The exchange stream, its order against the compute stream, and the way through pinned memory.
#include "backend/cuda/device_comm.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// One event serves both directions, since a wait holds on to the record that it found.
struct StreamFence {
  cudaEvent_t event;
  const char *site;
  bool has_ended;
  StreamFence *next;
};

void link_give_up(const DeviceComm *link, const char *format, ...) {
  char reason[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  link->settings.give_up(link->site, reason);
  abort();
}

void link_check(const DeviceComm *link, cudaError_t status, const char *call) {
  if (status != cudaSuccess) {
    link_give_up(link, "CUDA reports \"%s\" in %.*s, during a collective on cuda:%d", cudaGetErrorString(status),
                 (int)strcspn(call, "("), call, link->gpu->index);
  }
}

void link_enter(const DeviceComm *link) { LINK_CHECK(link, cudaSetDevice(link->gpu->index)); }

void link_leave(const DeviceComm *link) {
  if (pthread_equal(pthread_self(), link->main_thread) && cuda_gpu && cuda_gpu != link->gpu) {
    LINK_CHECK(link, cudaSetDevice(cuda_gpu->index));
  }
}

static void *allocate(const DeviceCommSettings *settings, size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (!memory) {
    settings->give_up(NULL, "out of host memory during a collective");
    abort();
  }
  return memory;
}

static DeviceComm *open_link(const DeviceCommSettings *settings) {
  static cudaStream_t streams[MAX_GPUS];
  DeviceComm *link = allocate(settings, 1, sizeof *link);
  link->settings = *settings;
  link->gpu = cuda_gpu;
  link->main_thread = pthread_self();
  link->site = cuda_host->current_site();
  link->shares = allocate(settings, (size_t)settings->size, sizeof(int64_t));
  pthread_mutex_init(&link->lock, NULL);
  if (!streams[cuda_gpu->index]) {
    // Other ranks wait for an exchange, so it goes before the kernels that fill the GPU.
    int lowest = 0, highest = 0;
    LINK_CHECK(link, cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    LINK_CHECK(link, cudaStreamCreateWithPriority(&streams[cuda_gpu->index], cudaStreamNonBlocking, highest));
  }
  link->stream = streams[cuda_gpu->index];
  return link;
}

static void close_link(DeviceComm *link) {
  link_enter(link);
  LINK_CHECK(link, cudaStreamSynchronize(link->stream));
  if (link->communicator) {
    nccl_disconnect(link);
  }
  if (link->staging) {
    cudaFreeHost(link->staging);
  }
  while (link->spare_markers) {
    StreamFence *marker = link->spare_markers;
    link->spare_markers = marker->next;
    cudaEventDestroy(marker->event);
    free(marker);
  }
  link_leave(link);
  pthread_mutex_destroy(&link->lock);
  free(link->shares);
  free(link);
}

static void identify(DeviceComm *link, char uuid[DEVICE_UUID_BYTES]) {
  struct cudaDeviceProp properties;
  LINK_CHECK(link, cudaGetDeviceProperties(&properties, link->gpu->index));
  memcpy(uuid, properties.uuid.bytes, DEVICE_UUID_BYTES);
}

static StreamFence *mark(DeviceComm *link) {
  StreamFence *marker = link->spare_markers;
  if (marker) {
    link->spare_markers = marker->next;
  } else {
    marker = allocate(&link->settings, 1, sizeof *marker);
    link_enter(link);
    LINK_CHECK(link, cudaEventCreateWithFlags(&marker->event, cudaEventDisableTiming));
    link_leave(link);
  }
  marker->site = cuda_host->current_site();
  marker->has_ended = false;
  LINK_CHECK(link, cudaEventRecord(marker->event, link->gpu->stream));
  return marker;
}

static void begin(DeviceComm *link, StreamFence *marker) {
  link->site = marker->site;
  link_enter(link);
  LINK_CHECK(link, cudaStreamWaitEvent(link->stream, marker->event, 0));
  link_leave(link);
}

static void end(DeviceComm *link, StreamFence *marker) {
  link_enter(link);
  if (link->communicator) {
    watchdog_expect(link);
  }
  LINK_CHECK(link, cudaEventRecord(marker->event, link->stream));
  link_leave(link);
  marker->has_ended = true;
}

static void rejoin(DeviceComm *link, StreamFence *marker) {
  if (marker->has_ended) {
    LINK_CHECK(link, cudaStreamWaitEvent(link->gpu->stream, marker->event, 0));
  }
  marker->next = link->spare_markers;
  link->spare_markers = marker;
}

static void *staging_of(DeviceComm *link) {
  if (!link->staging) {
    LINK_CHECK(link, cudaHostAlloc(&link->staging, DEVICE_COMM_STAGING_BYTES, cudaHostAllocDefault));
  }
  return link->staging;
}

static void stage(DeviceComm *link, const void *device_data, int64_t bytes) {
  link_enter(link);
  LINK_CHECK(link, cudaMemcpyAsync(staging_of(link), device_data, (size_t)bytes, cudaMemcpyDeviceToHost, link->stream));
  link_leave(link);
}

static void unstage(DeviceComm *link, void *device_data, int64_t bytes) {
  link_enter(link);
  LINK_CHECK(link, cudaMemcpyAsync(device_data, link->staging, (size_t)bytes, cudaMemcpyHostToDevice, link->stream));
  link_leave(link);
}

static void *staged(DeviceComm *link) {
  link_enter(link);
  void *memory = staging_of(link);
  cudaError_t status = cudaStreamQuery(link->stream);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    memory = NULL;
  } else {
    link_check(link, status, "cudaStreamQuery");
  }
  link_leave(link);
  return memory;
}

const CollectiveKernels cuda_collectives = {
    .open = open_link,
    .close = close_link,
    .identify = identify,
    .mark = mark,
    .begin = begin,
    .end = end,
    .rejoin = rejoin,
    .make_id = nccl_make_id,
    .connect = nccl_connect,
    .exchange = nccl_exchange,
    .stage = stage,
    .unstage = unstage,
    .staged = staged,
};
