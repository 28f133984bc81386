// Stands in for cuSOLVER's dense routines: the calls that the module uses, under their real names and numbers.
#ifndef DDP_EMULATOR_CUSOLVERDN_H
#define DDP_EMULATOR_CUSOLVERDN_H

#include "cublas_v2.h"

#ifdef __cplusplus
extern "C" {
#endif

// The emulated module has this library's soname, so it is what the module finds when it loads cuSOLVER.
#define CUSOLVER_VER_MAJOR 12
#pragma GCC visibility push(default)

typedef enum {
  CUSOLVER_STATUS_SUCCESS = 0,
  CUSOLVER_STATUS_ALLOC_FAILED = 2,
  CUSOLVER_STATUS_INVALID_VALUE = 3,
} cusolverStatus_t;

typedef enum { CUSOLVER_EIG_MODE_NOVECTOR = 0, CUSOLVER_EIG_MODE_VECTOR = 1 } cusolverEigMode_t;

typedef struct cusolverDnContext *cusolverDnHandle_t;

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle);
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DECLARE_CUSOLVER(P, T) \
  cusolverStatus_t cusolverDn##P##getrf_bufferSize(cusolverDnHandle_t handle, int m, int n, T *a, int lda, \
                                                   int *length); \
  cusolverStatus_t cusolverDn##P##getrf(cusolverDnHandle_t handle, int m, int n, T *a, int lda, T *work, int *pivots, \
                                        int *info); \
  cusolverStatus_t cusolverDn##P##getrs(cusolverDnHandle_t handle, cublasOperation_t operation, int n, int count, \
                                        const T *a, int lda, const int *pivots, T *b, int ldb, int *info); \
  cusolverStatus_t cusolverDn##P##potrf_bufferSize(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, T *a, \
                                                   int lda, int *length); \
  cusolverStatus_t cusolverDn##P##potrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, T *a, int lda, \
                                        T *work, int length, int *info); \
  cusolverStatus_t cusolverDn##P##potrfBatched(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, T *a[], \
                                               int lda, int *info, int batch); \
  cusolverStatus_t cusolverDn##P##geqrf_bufferSize(cusolverDnHandle_t handle, int m, int n, T *a, int lda, \
                                                   int *length); \
  cusolverStatus_t cusolverDn##P##geqrf(cusolverDnHandle_t handle, int m, int n, T *a, int lda, T *scales, T *work, \
                                        int length, int *info); \
  cusolverStatus_t cusolverDn##P##orgqr_bufferSize(cusolverDnHandle_t handle, int m, int n, int k, const T *a, \
                                                   int lda, const T *scales, int *length); \
  cusolverStatus_t cusolverDn##P##orgqr(cusolverDnHandle_t handle, int m, int n, int k, T *a, int lda, \
                                        const T *scales, T *work, int length, int *info); \
  cusolverStatus_t cusolverDn##P##syevd_bufferSize(cusolverDnHandle_t handle, cusolverEigMode_t job, \
                                                   cublasFillMode_t fill, int n, const T *a, int lda, const T *values, \
                                                   int *length); \
  cusolverStatus_t cusolverDn##P##syevd(cusolverDnHandle_t handle, cusolverEigMode_t job, cublasFillMode_t fill, \
                                        int n, T *a, int lda, T *values, T *work, int length, int *info); \
  cusolverStatus_t cusolverDn##P##gesvd_bufferSize(cusolverDnHandle_t handle, int m, int n, int *length); \
  cusolverStatus_t cusolverDn##P##gesvd(cusolverDnHandle_t handle, signed char u_job, signed char vh_job, int m, \
                                        int n, T *a, int lda, T *values, T *u, int ldu, T *vh, int ldvh, T *work, \
                                        int length, T *superdiagonal, int *info);
// NOLINTEND(bugprone-macro-parentheses)

DECLARE_CUSOLVER(S, float)
DECLARE_CUSOLVER(D, double)

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
