// Faults of the host: in memory, and in the order of streams.
#include "faults/cases.h"

static __global__ void double_first(float *data, bool /*planted*/) { data[0] *= 2; }

static cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking))
  return stream;
}

static void make_wait(cudaStream_t waiting, cudaStream_t awaited) {
  cudaEvent_t event = nullptr;
  MUST(cudaEventCreateWithFlags(&event, cudaEventDisableTiming))
  MUST(cudaEventRecord(event, awaited))
  MUST(cudaStreamWaitEvent(waiting, event))
  MUST(cudaEventDestroy(event))
}

// One stream doubles a value, and another copies it aside.
static void hand_over(bool waits_before, bool waits_after) {
  cudaStream_t compute = new_stream(), side = new_stream();
  float *data = counting(3);
  start(double_first, data, 1, 1, 0, compute);
  if (waits_before) {
    make_wait(side, compute);
  }
  MUST(cudaMemcpyAsync(data + 2, data, sizeof(float), cudaMemcpyDeviceToDevice, side))
  if (waits_after) {
    make_wait(compute, side);
  }
  show(data + 2, 1, compute);
}

static void reuse_pinned() {
  cudaStream_t stream = new_stream();
  float *data = counting(1), *staging = nullptr;
  MUST(cudaMallocHost((void **)&staging, sizeof(float)))
  *staging = 5;
  MUST(cudaMemcpyAsync(data, staging, sizeof(float), cudaMemcpyHostToDevice, stream))
  while (!is_planted && cudaStreamQuery(stream) == cudaErrorNotReady) {
  }
  *staging = 6;
  show(data, 1, stream);
}

static void read_on_default_stream() {
  cudaStream_t stream = nullptr;
  MUST(cudaStreamCreateWithFlags(&stream, is_planted ? cudaStreamNonBlocking : cudaStreamDefault))
  float *data = counting(1);
  start(double_first, data, 1, 1, 0, stream);
  show(data);
}

static void read_from_host() {
  float *data = counting(1);
  if (is_planted) {
    printf("%g\n", *data);
  }
  show(data);
}

static void read_fresh() {
  float *data = nullptr;
  MUST(cudaMalloc((void **)&data, sizeof(float)))
  MUST(cudaMemset(data, 0, is_planted ? 0 : sizeof(float)))
  show(data);
}

static void fill_gpu() {
  void *data = nullptr;
  size_t free_bytes = 0, total_bytes = 0;
  MUST(cudaMemGetInfo(&free_bytes, &total_bytes))
  MUST(cudaMalloc(&data, free_bytes + is_planted))
  printf("%zu\n", free_bytes);
}

static void count_gpus() {
  int count = 0;
  MUST(cudaGetDeviceCount(&count))
  printf("%d\n", count);
}

const Case stream_cases[] = {
    {"no wait for the producer", [] { hand_over(!is_planted, true); }},
    {"no wait for the result", [] { hand_over(true, !is_planted); }},
    {"pinned memory reused", reuse_pinned},
    {"default stream", read_on_default_stream},
    {"host access", read_from_host},
    {"fresh memory", read_fresh},
    {"long copy", [] { show(counting(2), 2 + is_planted); }},
    {"full GPU", fill_gpu},
    {"count", count_gpus},
    {nullptr, nullptr},
};
