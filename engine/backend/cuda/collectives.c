// The exchange stream, its order against the compute stream, and the way through pinned memory.
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/families.h"
#include "backend/cuda/nccl_exchange.h"
#include "backend/cuda/nccl_watchdog.h"

// One event serves both directions, since a wait holds on to the record that it found.
struct StreamFence {
  cudaEvent_t event;
  const char *site;
  bool has_ended;
  StreamFence *next;
};

static void *allocate(const DeviceCommSettings *settings, size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (!memory) {
    settings->give_up(NULL, "out of host memory during a collective");
    abort();
  }
  return memory;
}

static DeviceComm *open_comm(const DeviceCommSettings *settings) {
  static cudaStream_t streams[MAX_GPUS];
  DeviceComm *comm = allocate(settings, 1, sizeof *comm);
  comm->settings = *settings;
  comm->gpu = cuda_gpu;
  comm->main_thread = pthread_self();
  comm->site = cuda_host->current_call_site();
  comm->shares = allocate(settings, (size_t)settings->size, sizeof(int64_t));
  pthread_mutex_init(&comm->lock, NULL);
  cudaStream_t *stream = settings->is_pair ? &comm->stream : &streams[cuda_gpu->index];
  if (!*stream) {
    // Other ranks wait for an exchange, so it goes before the kernels that fill the GPU.
    int lowest = 0, highest = 0;
    COMM_CHECK(comm, cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    COMM_CHECK(comm, cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking, highest));
  }
  comm->stream = *stream;
  cuda_host->empty_cache(); // NCCL takes its buffers from the driver.
  return comm;
}

static void close_comm(DeviceComm *comm) {
  comm_enter(comm);
  COMM_CHECK(comm, cudaStreamSynchronize(comm->stream));
  if (comm->nccl) {
    watchdog_stop(comm);
    nccl_disconnect(comm);
  }
  if (comm->staging) {
    cudaFreeHost(comm->staging);
  }
  if (comm->settings.is_pair) {
    cudaStreamDestroy(comm->stream);
  }
  while (comm->spare_fences) {
    StreamFence *fence = comm->spare_fences;
    comm->spare_fences = fence->next;
    cudaEventDestroy(fence->event);
    free(fence);
  }
  comm_leave(comm);
  pthread_mutex_destroy(&comm->lock);
  free(comm->shares);
  free(comm);
}

static void connect_ranks(DeviceComm *comm, const char id[DEVICE_COMM_ID_BYTES]) {
  comm_enter(comm);
  nccl_connect(comm, id);
  watchdog_start(comm);
  comm_leave(comm);
}

static void identify(DeviceComm *comm, char uuid[DEVICE_UUID_BYTES]) {
  struct cudaDeviceProp properties;
  COMM_CHECK(comm, cudaGetDeviceProperties(&properties, comm->gpu->index));
  memcpy(uuid, properties.uuid.bytes, DEVICE_UUID_BYTES);
}

static StreamFence *mark(DeviceComm *comm) {
  StreamFence *fence = comm->spare_fences;
  if (fence) {
    comm->spare_fences = fence->next;
  } else {
    fence = allocate(&comm->settings, 1, sizeof *fence);
    comm_enter(comm);
    COMM_CHECK(comm, cudaEventCreateWithFlags(&fence->event, cudaEventDisableTiming));
    comm_leave(comm);
  }
  fence->site = cuda_host->current_call_site();
  fence->has_ended = false;
  COMM_CHECK(comm, cudaEventRecord(fence->event, comm->gpu->stream));
  return fence;
}

static void begin(DeviceComm *comm, StreamFence *fence) {
  comm->site = fence->site;
  comm_enter(comm);
  COMM_CHECK(comm, cudaStreamWaitEvent(comm->stream, fence->event, 0));
  comm_leave(comm);
}

static void end(DeviceComm *comm, StreamFence *fence) {
  comm_enter(comm);
  if (comm->nccl) {
    watchdog_expect(comm);
  }
  COMM_CHECK(comm, cudaEventRecord(fence->event, comm->stream));
  comm_leave(comm);
  fence->has_ended = true;
}

static void rejoin(DeviceComm *comm, StreamFence *fence) {
  if (fence->has_ended) {
    COMM_CHECK(comm, cudaStreamWaitEvent(comm->gpu->stream, fence->event, 0));
  }
  fence->next = comm->spare_fences;
  comm->spare_fences = fence;
}

static char *staging_of(DeviceComm *comm) {
  if (!comm->staging) {
    COMM_CHECK(comm, cudaHostAlloc(&comm->staging, DEVICE_COMM_STAGING_BYTES, cudaHostAllocDefault));
  }
  return comm->staging;
}

static void stage(DeviceComm *comm, int64_t offset, const void *device_data, int64_t bytes) {
  comm_enter(comm);
  COMM_CHECK(comm, cudaMemcpyAsync(staging_of(comm) + offset, device_data, (size_t)bytes, cudaMemcpyDeviceToHost,
                                   comm->stream));
  comm_leave(comm);
}

static void unstage(DeviceComm *comm, void *device_data, int64_t offset, int64_t bytes) {
  comm_enter(comm);
  COMM_CHECK(comm, cudaMemcpyAsync(device_data, staging_of(comm) + offset, (size_t)bytes, cudaMemcpyHostToDevice,
                                   comm->stream));
  comm_leave(comm);
}

static void *staged(DeviceComm *comm) {
  comm_enter(comm);
  void *memory = staging_of(comm);
  cudaError_t status = cudaStreamQuery(comm->stream);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    memory = NULL;
  } else {
    comm_check(comm, status, "cudaStreamQuery");
  }
  comm_leave(comm);
  return memory;
}

const CollectiveKernels cuda_collectives = {
    .open = open_comm,
    .close = close_comm,
    .identify = identify,
    .mark = mark,
    .begin = begin,
    .end = end,
    .rejoin = rejoin,
    .make_id = nccl_make_id,
    .connect = connect_ranks,
    .exchange = nccl_exchange,
    .stage = stage,
    .unstage = unstage,
    .staged = staged,
};
