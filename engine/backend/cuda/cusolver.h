// cuSOLVER, which is loaded at its first use: with the libraries that it needs, it is hundreds of megabytes.
#ifndef DDP_BACKEND_CUDA_CUSOLVER_H
#define DDP_BACKEND_CUDA_CUSOLVER_H

#include <cusolverDn.h>

// The routines that we call, each for float32 (S) and float64 (D).
#define CUSOLVER_WITH_WORKSPACE(X, name) X(name) X(name##_bufferSize)
#define CUSOLVER_ROUTINES(X) \
  X(getrs) \
  X(potrfBatched) \
  CUSOLVER_WITH_WORKSPACE(X, getrf) \
  CUSOLVER_WITH_WORKSPACE(X, potrf) \
  CUSOLVER_WITH_WORKSPACE(X, geqrf) \
  CUSOLVER_WITH_WORKSPACE(X, orgqr) CUSOLVER_WITH_WORKSPACE(X, syevd) CUSOLVER_WITH_WORKSPACE(X, gesvd)

#define CUSOLVER_DECLARE(name) \
  __typeof__(&cusolverDnS##name) S##name; \
  __typeof__(&cusolverDnD##name) D##name;

typedef struct Cusolver {
  CUSOLVER_ROUTINES(CUSOLVER_DECLARE)
} Cusolver;

const Cusolver *cuda_cusolver(void);

// The current GPU's handle, bound to its stream.
cusolverDnHandle_t cuda_cusolver_handle(void);

void cuda_check_cusolver(cusolverStatus_t status, const char *routine);

// Calls a routine for a dtype, with the handle before these arguments, and checks it.
#define CUSOLVER(dtype, name, ...) \
  cuda_check_cusolver((dtype) == DTYPE_FLOAT64 ? cuda_cusolver()->D##name(cuda_cusolver_handle(), __VA_ARGS__) \
                                               : cuda_cusolver()->S##name(cuda_cusolver_handle(), __VA_ARGS__), \
                      #name)

#endif
