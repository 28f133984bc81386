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

cudnnMathType_t cuda_cudnn_math(DType dtype) {
  if (dtype == DTYPE_FLOAT32) {
    return cuda_allows_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH; // Even the default rounds to TF32.
  }
  return dtype == DTYPE_FLOAT64 ? CUDNN_DEFAULT_MATH : CUDNN_TENSOR_OP_MATH;
}

void cuda_check_cudnn(cudnnStatus_t status, const char *call) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    cuda_fail_status(cudaErrorMemoryAllocation, call);
  }
  if (status != CUDNN_STATUS_SUCCESS) {
    cuda_fail("%.*s failed on cuda:%d: %s; CUDNN_LOGLEVEL_DBG=2 with CUDNN_LOGDEST_DBG=stderr shows more",
              name_length(call), call, cuda_gpu->index, cudnnGetErrorString(status));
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
