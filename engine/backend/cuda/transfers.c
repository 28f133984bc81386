#include "backend/cuda/transfers.h"

#include <string.h>

#include "backend/cuda/gpus.h"
#include "backend/cuda/index_errors.h"
#include "backend/cuda/memory.h"

enum { SEGMENT_BYTES = 4 << 20, MOST_SEGMENTS = 64, LEAST_PREFETCH_BYTES = 256 << 10, ALIGNMENT = 256 };

typedef struct Segment {
  char *pinned;
  char *device_buffer; // Made when it is first needed.
  cudaEvent_t drained; // Follows its last use on the compute stream.
  struct Segment *next;
} Segment;

typedef struct Ring {
  Segment segments[MOST_SEGMENTS];
  int segment_count;
  Segment *current;
  int64_t used;
  cudaStream_t stream;
  cudaEvent_t arrived;
} Ring;

static Ring rings[MAX_GPUS];

static void add_segment(Ring *ring) {
  Segment *segment = &ring->segments[ring->segment_count];
  if (!segment->drained) {
    CUDA_CHECK(cudaEventCreateWithFlags(&segment->drained, cudaEventDisableTiming));
  }
  CUDA_CHECK(cudaHostAlloc((void **)&segment->pinned, SEGMENT_BYTES, cudaHostAllocDefault));
  Segment *previous = ring->current ? ring->current : segment;
  segment->next = previous->next;
  previous->next = segment;
  ring->current = segment;
  ring->segment_count++;
}

static bool is_drained(const Segment *segment) {
  cudaError_t status = cudaEventQuery(segment->drained);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  cuda_check(status, "cudaEventQuery");
  return true;
}

static void start_next_segment(Ring *ring) {
  if (ring->current) {
    CUDA_CHECK(cudaEventRecord(ring->current->drained, cuda_gpu->stream));
  }
  if (ring->current && is_drained(ring->current->next)) {
    ring->current = ring->current->next;
  } else if (!ring->current || ring->segment_count < MOST_SEGMENTS) {
    add_segment(ring);
  } else {
    cuda_host_waits++;
    CUDA_CHECK(cudaEventSynchronize(ring->current->next->drained));
    ring->current = ring->current->next;
  }
  ring->used = 0;
}

// Prefetching only saves time, so a full device goes without.
static bool can_prefetch(Ring *ring) {
  if (!ring->arrived) {
    CUDA_CHECK(cudaStreamCreateWithFlags(&ring->stream, cudaStreamNonBlocking));
    CUDA_CHECK(cudaEventCreateWithFlags(&ring->arrived, cudaEventDisableTiming));
  }
  if (!ring->current->device_buffer) {
    ring->current->device_buffer = cuda_memory.allocate(cuda_gpu->index, SEGMENT_BYTES);
  }
  return ring->current->device_buffer != NULL;
}

static void upload_piece(Ring *ring, void *device_data, const void *host_data, size_t bytes) {
  if (!ring->current || ring->used + (int64_t)bytes > SEGMENT_BYTES) {
    start_next_segment(ring);
  }
  int64_t offset = ring->used;
  ring->used += ((int64_t)bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  char *pinned = memcpy(ring->current->pinned + offset, host_data, bytes);
  if (bytes < LEAST_PREFETCH_BYTES || !can_prefetch(ring)) {
    CUDA_CHECK(cudaMemcpyAsync(device_data, pinned, bytes, cudaMemcpyHostToDevice, cuda_gpu->stream));
    return;
  }
  char *device_buffer = ring->current->device_buffer + offset;
  CUDA_CHECK(cudaMemcpyAsync(device_buffer, pinned, bytes, cudaMemcpyHostToDevice, ring->stream));
  CUDA_CHECK(cudaEventRecord(ring->arrived, ring->stream));
  CUDA_CHECK(cudaStreamWaitEvent(cuda_gpu->stream, ring->arrived, 0));
  CUDA_CHECK(cudaMemcpyAsync(device_data, device_buffer, bytes, cudaMemcpyDeviceToDevice, cuda_gpu->stream));
}

void cuda_upload(void *device_data, const void *host_data, int64_t bytes) {
  cuda_stats.uploads++;
  for (int64_t done = 0; done < bytes; done += SEGMENT_BYTES) {
    int64_t piece = bytes - done < SEGMENT_BYTES ? bytes - done : SEGMENT_BYTES;
    upload_piece(&rings[cuda_gpu->index], (char *)device_data + done, (const char *)host_data + done, (size_t)piece);
  }
}

void cuda_synchronize(void) {
  cuda_host_waits++;
  CUDA_CHECK(cudaStreamSynchronize(cuda_gpu->stream));
  cuda_raise_index_fault();
}

void cuda_download(void *host_data, const void *device_data, int64_t bytes) {
  cuda_stats.downloads++;
  CUDA_CHECK(cudaMemcpyAsync(host_data, device_data, (size_t)bytes, cudaMemcpyDeviceToHost, cuda_gpu->stream));
  cuda_synchronize();
}

// The flag may show before the rest of the fault, and queued kernels may meet the same index again: so it then waits.
void cuda_poll_index_fault(void) {
  for (Device device = 0; device < MAX_GPUS; device++) {
    if (cuda_has_index_fault(device)) {
      cuda_select(device);
      cuda_synchronize();
    }
  }
}
