// Stands in for cuBLAS: the calls that the module uses, under their real names and numbers.
#ifndef DDP_EMULATOR_CUBLAS_V2_H
#define DDP_EMULATOR_CUBLAS_V2_H

#include <stdint.h>

#include "cuda_runtime_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  CUBLAS_STATUS_SUCCESS = 0,
  CUBLAS_STATUS_NOT_INITIALIZED = 1,
  CUBLAS_STATUS_ALLOC_FAILED = 3,
  CUBLAS_STATUS_INVALID_VALUE = 7,
  CUBLAS_STATUS_ARCH_MISMATCH = 8,
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
} cublasStatus_t;

typedef enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 } cublasOperation_t;
typedef enum { CUBLAS_FILL_MODE_LOWER = 0, CUBLAS_FILL_MODE_UPPER = 1 } cublasFillMode_t;
typedef enum { CUBLAS_DIAG_NON_UNIT = 0, CUBLAS_DIAG_UNIT = 1 } cublasDiagType_t;
typedef enum { CUBLAS_SIDE_LEFT = 0, CUBLAS_SIDE_RIGHT = 1 } cublasSideMode_t;

typedef enum {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
} cublasComputeType_t;

typedef struct cublasContext *cublasHandle_t;

const char *cublasGetStatusString(cublasStatus_t status);
cublasStatus_t cublasCreate(cublasHandle_t *handle);
cublasStatus_t cublasDestroy(cublasHandle_t handle);
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DECLARE_CUBLAS_SOLVERS(P, T) \
  cublasStatus_t cublas##P##trsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill, \
                                 cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n, const T *alpha, \
                                 const T *a, int lda, T *b, int ldb); \
  cublasStatus_t cublas##P##trsmBatched(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill, \
                                        cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n, \
                                        const T *alpha, const T *const a[], int lda, T *const b[], int ldb, \
                                        int batch); \
  cublasStatus_t cublas##P##getrfBatched(cublasHandle_t handle, int n, T *const a[], int lda, int *pivots, int *info, \
                                         int batch); \
  cublasStatus_t cublas##P##getrsBatched(cublasHandle_t handle, cublasOperation_t operation, int n, int count, \
                                         const T *const a[], int lda, const int *pivots, T *const b[], int ldb, \
                                         int *host_info, int batch);
// NOLINTEND(bugprone-macro-parentheses)

DECLARE_CUBLAS_SOLVERS(S, float)
DECLARE_CUBLAS_SOLVERS(D, double)

#ifdef __cplusplus
}
#endif

#endif
