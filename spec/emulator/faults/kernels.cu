// Faults inside a kernel, and launches that no GPU accepts.
#include "faults/cases.h"

enum { THREADS = 64 };

static __global__ void sum_in_tree(float *data, bool planted) {
  __shared__ float partial[THREADS];
  partial[threadIdx.x] = data[threadIdx.x];
  for (unsigned half = THREADS / 2; half > 0; half /= 2) {
    if (!planted || half != THREADS / 4) {
      __syncthreads();
    }
    if (threadIdx.x < half) {
      partial[threadIdx.x] += partial[threadIdx.x + half];
    }
  }
  if (threadIdx.x == 0) {
    data[0] = partial[0];
  }
}

static __global__ void rotate_twice(float *data, bool planted) {
  DYNAMIC_SHARED(float, values);
  float value = data[threadIdx.x];
  for (int round = 0; round < 2; round++) {
    values[threadIdx.x] = value;
    __syncwarp();
    value = values[threadIdx.x / 32 * 32 + (threadIdx.x + 1) % 32];
    if (!planted) {
      __syncwarp();
    }
  }
  data[threadIdx.x] = value;
}

static __global__ void split_at_barrier(float * /*data*/, bool planted) {
  if (!planted || threadIdx.x < 16) {
    __syncthreads();
  }
}

static __global__ void take_two_barriers(float * /*data*/, bool planted) {
  if (planted && threadIdx.x < 32) { // NOLINT(bugprone-branch-clone)
    __syncthreads();
  } else {
    __syncthreads();
  }
}

static __global__ void sum_half_warp(float *data, bool planted) {
  if (threadIdx.x < 16) {
    float value = data[threadIdx.x];
    for (int distance = 8; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(planted ? ~0U : 0xffffU, value, distance);
    }
    data[threadIdx.x] = value;
  }
}

static __global__ void exchange_in_warp(float *data, bool /*planted*/) {
  float value = data[threadIdx.x];
  float results[] = {__shfl_sync(~0U, value, 2, 8), __shfl_up_sync(~0U, value, 3), __shfl_down_sync(~0U, value, 3, 16),
                     (float)__ballot_sync(~0U, threadIdx.x % 32 < 3), (float)__syncthreads_count(value > 60)};
  for (int i = 0; i < 5 && threadIdx.x == 46; i++) {
    data[i] = results[i];
  }
}

static __global__ void count_in_shared(float *data, bool planted) {
  __shared__ float count;
  if (threadIdx.x == 0 && !(planted && blockIdx.x == 1)) {
    count = 0;
  }
  __syncthreads();
  atomicAdd(&count, 1);
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(data, count);
  }
}

static __global__ void read_last(float *data, bool planted) {
  if (threadIdx.x == 0) {
    data[0] = data[THREADS - 1 + planted];
  }
}

static __global__ void fill_shared(float * /*data*/, bool planted) {
  DYNAMIC_SHARED(float, values);
  values[threadIdx.x + planted] = 1;
}

static __global__ void copy_vector(float *data, bool planted) {
  if (threadIdx.x == 0) {
    *(float4 *)data = *(const float4 *)(data + (planted ? 6 : 4));
  }
}

static __global__ void write_own_index(float *data, bool /*planted*/) { data[0] = (float)threadIdx.x; }
static __global__ void add_one(float *data, bool /*planted*/) { atomicAdd(data, 1); }

static void run(void (*kernel)(float *, bool), int shown = 1, dim3 grid = 1, dim3 block = THREADS,
                size_t shared_bytes = THREADS * sizeof(float)) {
  float *data = counting(THREADS);
  start(kernel, data, grid, block, shared_bytes);
  show(data, shown);
}

static void use_much_shared() {
  if (!is_planted) {
    MUST(cudaFuncSetAttribute((const void *)add_one, cudaFuncAttributeMaxDynamicSharedMemorySize, 49 << 10))
  }
  run(add_one, 1, 1, 1, 49 << 10);
}

template <int BYTES> struct Filler { char bytes[BYTES]; };
template <int BYTES> static __global__ void take_filler(Filler<BYTES> /*filler*/) {}

static void pass_many_parameters() {
  Filler<4097> filler = {};
  void *arguments[] = {&filler};
  MUST(is_planted ? cudaLaunchKernel(take_filler<4097>, 1, 1, arguments)
                  : cudaLaunchKernel(take_filler<4096>, 1, 1, arguments))
  puts("launched");
}

static void give_host_pointer() {
  float *data = counting(1), on_host = 1;
  start(add_one, is_planted ? &on_host : data, 1, 1);
  show(data);
}

static void use_other_gpu() {
  float *data = counting(1);
  MUST(cudaSetDevice(is_planted))
  start(add_one, data, 1, 1);
  show(data);
}

static void use_freed() {
  float *data = counting(1);
  MUST(cudaFree(is_planted ? data : nullptr))
  start(add_one, data, 1, 1);
  MUST(cudaDeviceSynchronize())
  show(data);
}

const Case kernel_cases[] = {
    {"missing barrier", [] { run(sum_in_tree); }},
    {"missing warp barrier", [] { run(rotate_twice); }},
    {"skipped barrier", [] { run(split_at_barrier); }},
    {"different barriers", [] { run(take_two_barriers); }},
    {"divergent shuffle", [] { run(sum_half_warp); }},
    {"warp exchanges", [] { run(exchange_in_warp, 5); }},
    {"unwritten shared memory", [] { run(count_in_shared, 1, 3); }},
    {"overrun", [] { run(read_last); }},
    {"shared overrun", [] { run(fill_shared); }},
    {"misaligned vector", [] { run(copy_vector); }},
    {"last writer", [] { run(write_own_index); }},
    {"empty grid", [] { run(add_one, 1, is_planted ? 0 : 1, 1); }},
    {"tall grid",
     [] {
       run(add_one, 1, {1, 65535U + is_planted}, 1);
     }},
    {"large block", [] { run(add_one, 1, 1, 1024 + is_planted); }},
    {"large shared memory", use_much_shared},
    {"large parameters", pass_many_parameters},
    {"host pointer", give_host_pointer},
    {"other GPU", use_other_gpu},
    {"freed memory", use_freed},
    {nullptr, nullptr},
};
