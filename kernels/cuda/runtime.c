#include "kernels/cuda/runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_BYTES = 1024, LARGE_KERNELS = 256 };

CudaCallbacks cuda_callbacks;
const Gpu *cuda_gpu;
bool cuda_allows_tf32;
int64_t cuda_launch_count, cuda_host_waits;

void cuda_fail(const char *format, ...) {
  char message[MESSAGE_BYTES];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  cuda_callbacks.fail(message);
  abort();
}

void cuda_fail_status(cudaError_t status, const char *call) {
  cudaGetLastError(); // Or a library would take the error for its own.
  int length = (int)strcspn(call, "(");
  if (status == cudaErrorMemoryAllocation) {
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message,
             "out of memory on the GPU in %.*s; use a smaller batch or model, or a GPU that no other job fills", length,
             call);
    cuda_callbacks.fail_out_of_memory(message);
  }
  const char *advice = status == cudaErrorNoKernelImageForDevice
                           ? "; build again with this GPU in CMAKE_CUDA_ARCHITECTURES"
                           : "; an earlier call may be the cause, and CUDA_LAUNCH_BLOCKING=1 shows which";
  cuda_fail("CUDA reports \"%s\" in %.*s%s", cudaGetErrorString(status), length, call, advice);
}

void *cuda_scratch(int64_t bytes) { return cuda_callbacks.scratch(cuda_gpu->index, bytes); }

void cuda_zero(void *data, int64_t bytes) { CUDA_CHECK(cudaMemsetAsync(data, 0, (size_t)bytes, cuda_gpu->stream)); }

// The runtime's call costs as much as a launch, so what each kernel was granted is remembered.
void cuda_allow_shared(const void *kernel, size_t bytes) {
  static struct {
    const void *kernel;
    const Gpu *gpu;
    size_t bytes;
  } grants[LARGE_KERNELS];
  size_t slot = ((uintptr_t)kernel / 16 + (size_t)cuda_gpu->index) % LARGE_KERNELS;
  if (grants[slot].kernel != kernel || grants[slot].gpu != cuda_gpu || grants[slot].bytes < bytes) {
    CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)bytes));
    grants[slot].kernel = kernel;
    grants[slot].gpu = cuda_gpu;
    grants[slot].bytes = bytes;
  }
}
