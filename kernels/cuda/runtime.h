// What all CUDA kernels share: the current GPU, errors and scratch memory. Valid as C and as CUDA C++.
//
// Each GPU has one compute stream, and all kernels, copies and library calls go to it in order. So memory can be
// reused as soon as the host has queued its last use. Failures unwind by longjmp: hold nothing that has a destructor.
// All of this belongs to the main thread.
#ifndef DDP_KERNELS_CUDA_RUNTIME_H
#define DDP_KERNELS_CUDA_RUNTIME_H

#include <cuda_runtime_api.h>

#include "kernels/array.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { WARP_THREADS = 32, BLOCK_THREADS = 256, VECTOR_BYTES = 16 };

typedef struct Gpu {
  int index; // Below MAX_GPUS. A family keeps its own state for each GPU in an array that this indexes.
  cudaStream_t stream;
  int multiprocessors;
  int shared_bytes; // The most that a block can have.
  int capability;   // 90 for sm_90.
} Gpu;

// How kernels reach the engine, which sets these before its first call. The first two do not return.
typedef struct CudaCallbacks {
  void (*fail)(const char *message);
  void (*fail_out_of_memory)(const char *message);
  void *(*scratch)(int gpu, int64_t bytes);
} CudaCallbacks;

extern CudaCallbacks cuda_callbacks;

// The GPU that calls go to. It is also the CUDA runtime's current device.
extern const Gpu *cuda_gpu;

// Whether the user lets float32 products round their inputs to TF32.
extern bool cuda_allows_tf32;

// As the engine's `fail`.
__attribute__((noreturn, format(printf, 1, 2))) void cuda_fail(const char *format, ...);

__attribute__((noreturn)) void cuda_fail_status(cudaError_t status, const char *call);

static inline void cuda_check(cudaError_t status, const char *call) {
  if (status != cudaSuccess) {
    cuda_fail_status(status, call);
  }
}
#define CUDA_CHECK(call) cuda_check((call), #call)

// Uninitialised device memory, aligned to 256 bytes, that lasts until the operator ends. It may fail for lack of
// memory, and the operator is then called again: so take it before changing anything.
void *cuda_scratch(int64_t bytes);

void cuda_zero(void *data, int64_t bytes);

// Whoever makes the host wait for a GPU counts it here.
extern int64_t cuda_host_waits;

// The parts of `launch` (launch.cuh) that need no types.
void cuda_allow_shared(const void *kernel, size_t bytes);
extern int64_t cuda_launch_count;

#ifdef __cplusplus
}
#endif

#endif
