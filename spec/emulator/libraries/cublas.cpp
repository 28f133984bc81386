// cuBLAS's handles, its triangular solver and its batched LU routines.
#include "cublas_v2.h"
#include "libraries/lapack_calls.h"
#include "runtime/emulator.h"

using namespace emulator;

struct cublasContext {
  int device;
  cudaStream_t stream;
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
  *handle = new cublasContext{current_device(), nullptr};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

namespace {

template <class Work> cublasStatus_t queued(cublasHandle_t handle, bool is_valid, Work work) {
  if (is_valid) {
    queue_solver(handle->stream, work);
  }
  return is_valid ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// By substitution, since LAPACK refuses a zero on the diagonal where BLAS divides by it.
template <class T>
void substitute(OnDevice on, cublasFillMode_t fill, cublasDiagType_t diagonal, int m, int n, T alpha, const T *a,
                int lda, T *b, int ldb) {
  on.matrix(a, m, m, lda);
  on.matrix(b, m, n, ldb);
  bool is_upper = fill == CUBLAS_FILL_MODE_UPPER;
  for (T *x = b; x < b + (int64_t)n * ldb; x += ldb) {
    for (int step = 0; step < m; step++) {
      int row = is_upper ? m - 1 - step : step;
      double rest = alpha * x[row];
      for (int known = is_upper ? row + 1 : 0; known < (is_upper ? m : row); known++) {
        rest -= (double)a[(int64_t)known * lda + row] * x[known];
      }
      x[row] = (T)(diagonal == CUBLAS_DIAG_UNIT ? rest : rest / a[(int64_t)row * lda + row]);
    }
  }
}

bool is_triangular_system(cublasSideMode_t side, cublasOperation_t operation, int m, int n, int lda, int ldb) {
  if (side != CUBLAS_SIDE_LEFT || operation != CUBLAS_OP_N) {
    fault("trsm is emulated only from the left, and without transposing");
  }
  return is_matrix(m, m, lda) && is_matrix(m, n, ldb);
}

} // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_SOLVERS(P, T) \
  cublasStatus_t cublas##P##trsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill, \
                                 cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n, const T *alpha, \
                                 const T *a, int lda, T *b, int ldb) { \
    return queued(handle, is_triangular_system(side, operation, m, n, lda, ldb), \
                  [=, scale = *alpha](OnDevice on) { substitute(on, fill, diagonal, m, n, scale, a, lda, b, ldb); }); \
  } \
  cublasStatus_t cublas##P##trsmBatched(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill, \
                                        cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n, \
                                        const T *alpha, const T *const a[], int lda, T *const b[], int ldb, \
                                        int batch) { \
    return queued(handle, is_triangular_system(side, operation, m, n, lda, ldb), [=, scale = *alpha](OnDevice on) { \
      for (int i = 0; i < batch; i++) { \
        substitute(on, fill, diagonal, m, n, scale, on.vector(a, batch)[i], lda, on.vector(b, batch)[i], ldb); \
      } \
    }); \
  } \
  cublasStatus_t cublas##P##getrfBatched(cublasHandle_t handle, int n, T *const a[], int lda, int *pivots, int *info, \
                                         int batch) { \
    return queued(handle, is_matrix(n, n, lda), [=](OnDevice on) { \
      for (int64_t i = 0; i < batch; i++) { \
        factor_lu(on, n, n, on.vector(a, batch)[i], lda, pivots + i * n, info + i); \
      } \
    }); \
  } \
  cublasStatus_t cublas##P##getrsBatched(cublasHandle_t handle, cublasOperation_t operation, int n, int count, \
                                         const T *const a[], int lda, const int *pivots, T *const b[], int ldb, \
                                         int *host_info, int batch) { \
    *host_info = 0; \
    return queued(handle, is_matrix(n, n, lda) && is_matrix(n, count, ldb), [=](OnDevice on) { \
      for (int64_t i = 0; i < batch; i++) { \
        solve_lu(on, operation, n, count, on.vector(a, batch)[i], lda, pivots + i * n, on.vector(b, batch)[i], ldb); \
      } \
    }); \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_SOLVERS(S, float)
DEFINE_SOLVERS(D, double)
