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

cudnnDataType_t cuda_cudnn_type(DType dtype) {
  static const cudnnDataType_t types[DTYPE_COUNT] = {[DTYPE_FLOAT16] = CUDNN_DATA_HALF,
                                                     [DTYPE_BFLOAT16] = CUDNN_DATA_BFLOAT16,
                                                     [DTYPE_FLOAT32] = CUDNN_DATA_FLOAT,
                                                     [DTYPE_FLOAT64] = CUDNN_DATA_DOUBLE};
  return types[dtype];
}

bool cuda_has_tensor_cores(DType dtype) {
  enum { VOLTA = 70, AMPERE = 80 };
  if (dtype == DTYPE_FLOAT16) {
    return cuda_gpu->capability >= VOLTA;
  }
  return cuda_gpu->capability >= AMPERE && (dtype == DTYPE_BFLOAT16 || (dtype == DTYPE_FLOAT32 && cuda_allows_tf32));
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
