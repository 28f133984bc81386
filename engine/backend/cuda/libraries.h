// The current GPU's cuBLAS and cuDNN handles, made on first use and bound to its stream. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_CUDA_LIBRARIES_H
#define DDP_BACKEND_CUDA_LIBRARIES_H

#include <cublas_v2.h>
#include <cudnn.h>

#include "backend/cuda/host.h"

#ifdef __cplusplus
extern "C" {
#endif

cublasHandle_t cuda_cublas(void);
cudnnHandle_t cuda_cudnn(void);

cudnnDataType_t cuda_cudnn_type(DType dtype);

// Whether the libraries multiply this dtype on the current GPU's tensor cores. For float32 that means TF32.
bool cuda_has_tensor_cores(DType dtype);

// Points to 0 or 1 in the arithmetic type of `dtype`, which is how both libraries take their scale factors.
static inline const void *library_scalar(DType dtype, int value) {
  static const float floats[] = {0, 1};
  static const double doubles[] = {0, 1};
  return dtype == DTYPE_FLOAT64 ? (const void *)&doubles[value] : (const void *)&floats[value];
}

void cuda_check_cublas(cublasStatus_t status, const char *call);
void cuda_check_cudnn(cudnnStatus_t status, const char *call);
#define CUBLAS_CHECK(call) cuda_check_cublas((call), #call)
#define CUDNN_CHECK(call) cuda_check_cudnn((call), #call)

#ifdef __cplusplus
}
#endif

#endif
