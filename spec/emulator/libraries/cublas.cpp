// cuBLAS's handles and products.
#include "libraries/gemm.h"
#include "libraries/numbers.h"
#include "runtime/emulator.h"

using namespace emulator;

struct cublasContext {
  int device;
  cudaStream_t stream;
  bool allows_tf32;
  void *workspace;
  size_t workspace_bytes;
};

const char *cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "success";
  case CUBLAS_STATUS_INVALID_VALUE:
    return "invalid value";
  case CUBLAS_STATUS_NOT_SUPPORTED:
    return "not supported";
  default:
    return "not initialised";
  }
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  *handle = new cublasContext{current_device(), nullptr, false, nullptr, 0};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->workspace_bytes = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->allows_tf32 = (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_TF32_TENSOR_OP_MATH;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
  if (!is_aligned(workspace, 256)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->workspace = workspace;
  handle->workspace_bytes = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

static Matrix operand(const void *data, cudaDataType type, cublasOperation_t operation, int rows, int columns,
                      int leading, long long stride) {
  bool is_transposed = operation != CUBLAS_OP_N;
  return {data, type, is_transposed ? columns : rows, is_transposed ? rows : columns, leading, stride, is_transposed};
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                                          const void *a, cudaDataType a_type, int a_leading, long long a_stride,
                                          const void *b, cudaDataType b_type, int b_leading, long long b_stride,
                                          const void *beta, void *c, cudaDataType c_type, int c_leading,
                                          long long c_stride, int batch_count, cublasComputeType_t compute_type,
                                          cublasGemmAlgo_t /*algorithm*/) {
  if (!handle) {
    return CUBLAS_STATUS_NOT_INITIALIZED;
  }
  if (handle->device != current_device()) {
    fault("a cuBLAS handle of GPU %d was used while GPU %d is current", handle->device, current_device());
  }
  Gemm gemm{};
  gemm.a = operand(a, a_type, a_operation, m, k, a_leading, a_stride);
  gemm.b = operand(b, b_type, b_operation, k, n, b_leading, b_stride);
  gemm.c = gemm.d = operand(c, c_type, CUBLAS_OP_N, m, n, c_leading, c_stride);
  gemm.batch_count = batch_count;
  bool becomes_tf32 = handle->allows_tf32 && compute_type == CUBLAS_COMPUTE_32F && a_type == CUDA_R_32F;
  gemm.compute_type = becomes_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : compute_type;
  gemm.workspace = handle->workspace;
  gemm.workspace_bytes = handle->workspace_bytes;
  return queue_gemm(handle->stream, gemm, alpha, beta);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
                            int n, int k, const void *alpha, const void *a, cudaDataType a_type, int a_leading,
                            const void *b, cudaDataType b_type, int b_leading, const void *beta, void *c,
                            cudaDataType c_type, int c_leading, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, a_leading, 0, b,
                                    b_type, b_leading, 0, beta, c, c_type, c_leading, 0, 1, compute_type, algorithm);
}
