// cuSOLVER's dense routines.
#include <algorithm>
#include <vector>

#include "cusolverDn.h"
#include "libraries/lapack_calls.h"

using namespace emulator;

struct cusolverDnContext {
  cudaStream_t stream;
};

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle) {
  *handle = new cusolverDnContext{nullptr};
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

namespace {

// Enough for each of LAPACK's routines here, which are then given the caller's workspace.
int length_for(int m, int n) { return 2 * n * n + 8 * (m + n) + 1; }

cusolverStatus_t answer(int m, int n, int *length) {
  *length = length_for(m, n);
  return CUSOLVER_STATUS_SUCCESS;
}

template <class Work> cusolverStatus_t queued(cusolverDnHandle_t handle, bool is_valid, Work work) {
  if (is_valid) {
    queue_solver(handle->stream, work);
  }
  return is_valid ? CUSOLVER_STATUS_SUCCESS : CUSOLVER_STATUS_INVALID_VALUE;
}

template <class T> void factor_cholesky(OnDevice on, cublasFillMode_t fill, int n, T *a, int lda, int *info) {
  *on.vector(info, 1) = LAPACK_FOR(T, potrf, letter_of(fill), n, on.matrix(a, n, n, lda), lda);
}

int vector_count(signed char job, int all, int some) { return job == 'A' ? all : job == 'S' ? some : 0; }

} // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_ROUTINES(P, T) \
  cusolverStatus_t cusolverDn##P##getrf_bufferSize(cusolverDnHandle_t, int m, int n, T *, int, int *length) { \
    return answer(m, std::min(m, n), length); \
  } \
  cusolverStatus_t cusolverDn##P##getrf(cusolverDnHandle_t handle, int m, int n, T *a, int lda, T *work, int *pivots, \
                                        int *info) { \
    return queued(handle, is_matrix(m, n, lda), [=](OnDevice on) { \
      on.vector(work, length_for(m, std::min(m, n))); \
      factor_lu(on, m, n, a, lda, pivots, info); \
    }); \
  } \
  cusolverStatus_t cusolverDn##P##getrs(cusolverDnHandle_t handle, cublasOperation_t operation, int n, int count, \
                                        const T *a, int lda, const int *pivots, T *b, int ldb, int *info) { \
    return queued(handle, is_matrix(n, n, lda) && is_matrix(n, count, ldb), [=](OnDevice on) { \
      *on.vector(info, 1) = 0; \
      solve_lu(on, operation, n, count, a, lda, pivots, b, ldb); \
    }); \
  } \
  cusolverStatus_t cusolverDn##P##potrf_bufferSize(cusolverDnHandle_t, cublasFillMode_t, int n, T *, int, \
                                                   int *length) { \
    return answer(n, n, length); \
  } \
  cusolverStatus_t cusolverDn##P##potrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, T *a, int lda, \
                                        T *work, int length, int *info) { \
    return queued(handle, is_matrix(n, n, lda) && length >= length_for(n, n), [=](OnDevice on) { \
      on.vector(work, length); \
      factor_cholesky(on, fill, n, a, lda, info); \
    }); \
  } \
  cusolverStatus_t cusolverDn##P##potrfBatched(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, T *a[], \
                                               int lda, int *info, int batch) { \
    return queued(handle, is_matrix(n, n, lda) && batch > 0, [=](OnDevice on) { \
      for (int i = 0; i < batch; i++) { \
        factor_cholesky(on, fill, n, on.vector(a, batch)[i], lda, info + i); \
      } \
    }); \
  } \
  cusolverStatus_t cusolverDn##P##geqrf_bufferSize(cusolverDnHandle_t, int m, int n, T *, int, int *length) { \
    return answer(m, n, length); \
  } \
  cusolverStatus_t cusolverDn##P##geqrf(cusolverDnHandle_t handle, int m, int n, T *a, int lda, T *scales, T *work, \
                                        int length, int *info) { \
    return queued(handle, is_matrix(m, n, lda) && length >= length_for(m, n), [=](OnDevice on) { \
      *on.vector(info, 1) = LAPACK_FOR(T, geqrf, m, n, on.matrix(a, m, n, lda), lda, \
                                       on.vector(scales, std::min(m, n)), on.vector(work, length), length); \
    }); \
  } \
  cusolverStatus_t cusolverDn##P##orgqr_bufferSize(cusolverDnHandle_t, int m, int n, int, const T *, int, const T *, \
                                                   int *length) { \
    return answer(m, n, length); \
  } \
  cusolverStatus_t cusolverDn##P##orgqr(cusolverDnHandle_t handle, int m, int n, int k, T *a, int lda, \
                                        const T *scales, T *work, int length, int *info) { \
    return queued(handle, is_matrix(m, n, lda) && m >= n && n >= k && length >= length_for(m, n), [=](OnDevice on) { \
      *on.vector(info, 1) = LAPACK_FOR(T, orgqr, m, n, k, on.matrix(a, m, n, lda), lda, on.vector(scales, k), \
                                       on.vector(work, length), length); \
    }); \
  } \
  cusolverStatus_t cusolverDn##P##syevd_bufferSize(cusolverDnHandle_t, cusolverEigMode_t, cublasFillMode_t, int n, \
                                                   const T *, int, const T *, int *length) { \
    return answer(n, n, length); \
  } \
  cusolverStatus_t cusolverDn##P##syevd(cusolverDnHandle_t handle, cusolverEigMode_t job, cublasFillMode_t fill, \
                                        int n, T *a, int lda, T *values, T *work, int length, int *info) { \
    return queued(handle, is_matrix(n, n, lda) && length >= length_for(n, n), [=](OnDevice on) { \
      std::vector<int> integers(5 * n + 3); \
      *on.vector(info, 1) = LAPACK_FOR(T, syevd, job == CUSOLVER_EIG_MODE_VECTOR ? 'V' : 'N', letter_of(fill), n, \
                                       on.matrix(a, n, n, lda), lda, on.vector(values, n), on.vector(work, length), \
                                       length, integers.data(), (int)integers.size()); \
    }); \
  } \
  cusolverStatus_t cusolverDn##P##gesvd_bufferSize(cusolverDnHandle_t, int m, int n, int *length) { \
    return answer(m, n, length); \
  } \
  cusolverStatus_t cusolverDn##P##gesvd(cusolverDnHandle_t handle, signed char u_job, signed char vh_job, int m, \
                                        int n, T *a, int lda, T *values, T *u, int ldu, T *vh, int ldvh, T *work, \
                                        int length, T *superdiagonal, int *info) { \
    bool is_valid = m >= n && is_matrix(m, n, lda) && ldu >= m && ldvh >= n && length >= length_for(m, n); \
    return queued(handle, is_valid, [=](OnDevice on) { \
      on.vector(superdiagonal, n - 1); \
      *on.vector(info, 1) = \
          LAPACK_FOR(T, gesvd, (char)u_job, (char)vh_job, m, n, on.matrix(a, m, n, lda), lda, on.vector(values, n), \
                     on.matrix(u, m, vector_count(u_job, m, n), ldu), ldu, \
                     on.matrix(vh, vector_count(vh_job, n, n), n, ldvh), ldvh, on.vector(work, length), length); \
    }); \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_ROUTINES(S, float)
DEFINE_ROUTINES(D, double)
