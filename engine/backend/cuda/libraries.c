#include "backend/cuda/libraries.h"

#include <string.h>

static int name_length(const char *call) { return (int)strcspn(call, "("); }

void cuda_check_cublas(cublasStatus_t status, const char *call) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    cuda_fail_status(cudaErrorMemoryAllocation, call);
  }
  if (status != CUBLAS_STATUS_SUCCESS) {
    cuda_fail("%.*s failed on cuda:%d: %s", name_length(call), call, cuda_gpu->index, cublasGetStatusString(status));
  }
}

void cuda_check_cudnn(cudnnStatus_t status, const char *call) {
  if (status != CUDNN_STATUS_SUCCESS) {
    cuda_fail("%.*s failed on cuda:%d: %s", name_length(call), call, cuda_gpu->index, cudnnGetErrorString(status));
  }
}

cublasHandle_t cuda_cublas(void) {
  static cublasHandle_t handles[MAX_GPUS];
  if (!handles[cuda_gpu->index]) {
    cublasHandle_t handle = NULL;
    CUBLAS_CHECK(cublasCreate(&handle));
    CUBLAS_CHECK(cublasSetStream(handle, cuda_gpu->stream));
    handles[cuda_gpu->index] = handle;
  }
  return handles[cuda_gpu->index];
}

cudnnHandle_t cuda_cudnn(void) {
  static cudnnHandle_t handles[MAX_GPUS];
  if (!handles[cuda_gpu->index]) {
    cudnnHandle_t handle = NULL;
    CUDNN_CHECK(cudnnCreate(&handle));
    CUDNN_CHECK(cudnnSetStream(handle, cuda_gpu->stream));
    handles[cuda_gpu->index] = handle;
  }
  return handles[cuda_gpu->index];
}
