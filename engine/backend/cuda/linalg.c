// Factorisations on a GPU. cuSOLVER takes one matrix a call; for many small ones there are batched routines, most of
// them in cuBLAS.
#include "backend/linalg.h"

#include "backend/cuda/cusolver.h"
#include "backend/cuda/families.h"
#include "backend/cuda/libraries.h"
#include "backend/cuda/transfers.h"

// A batched routine gives a matrix one block of threads or a few, and its batch is a dimension of their grid.
enum { LARGEST_BATCHED = 256, MOST_IN_A_CALL = 65535 };

#define CUBLAS(dtype, name, ...) \
  cuda_check_cublas((dtype) == DTYPE_FLOAT64 ? cublasD##name(cuda_cublas(), __VA_ARGS__) \
                                             : cublasS##name(cuda_cublas(), __VA_ARGS__), \
                    #name)

static int rows_of(const Array *matrices) { return (int)matrices->shape[1]; }
static int columns_of(const Array *matrices) { return (int)matrices->shape[2]; }

static bool is_batched(const Array *matrices) {
  return matrices->shape[0] > 1 && rows_of(matrices) <= LARGEST_BATCHED && columns_of(matrices) <= LARGEST_BATCHED;
}

static int count_from(const Array *matrices, int64_t first) {
  int64_t left = matrices->shape[0] - first;
  return left < MOST_IN_A_CALL ? (int)left : MOST_IN_A_CALL;
}

// The addresses of the matrices for one batched call, on the GPU.
static void *addresses_from(const Array *matrices, int64_t first) {
  int count = count_from(matrices, first);
  void **on_host = cuda_host->pool_allocate((size_t)count, sizeof(void *));
  for (int i = 0; i < count; i++) {
    on_host[i] = batch_item(matrices, first + i);
  }
  void *on_device = cuda_scratch(count * (int64_t)sizeof(void *));
  cuda_upload(on_device, on_host, count * (int64_t)sizeof(void *));
  return on_device;
}

static void *workspace(const Array *matrices, int length) {
  return cuda_scratch((length + (int64_t)1) * (int64_t)dtype_size(matrices->dtype));
}

// For the routines whose status reports only wrong arguments.
static int *unread_status(void) { return cuda_scratch(sizeof(int)); }

static void lu(const Array *matrices, const Array *pivots, const Array *status) {
  int m = rows_of(matrices), n = columns_of(matrices), length = 0;
  if (m == n && is_batched(matrices)) {
    for (int64_t i = 0; i < matrices->shape[0]; i += MOST_IN_A_CALL) {
      CUBLAS(matrices->dtype, getrfBatched, n, addresses_from(matrices, i), n, batch_item(pivots, i),
             batch_item(status, i), count_from(matrices, i));
    }
    return;
  }
  CUSOLVER(matrices->dtype, getrf_bufferSize, m, n, matrices->data, m, &length);
  void *work = workspace(matrices, length);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    CUSOLVER(matrices->dtype, getrf, m, n, batch_item(matrices, i), m, work, batch_item(pivots, i),
             batch_item(status, i));
  }
}

static void lu_solve(const Array *sides, const Array *factors, const Array *pivots, bool transpose) {
  int n = rows_of(sides), host_status = 0;
  cublasOperation_t operation = transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
  if (is_batched(sides)) {
    for (int64_t i = 0; i < sides->shape[0]; i += MOST_IN_A_CALL) {
      CUBLAS(sides->dtype, getrsBatched, operation, n, columns_of(sides), addresses_from(factors, i), n,
             batch_item(pivots, i), addresses_from(sides, i), n, &host_status, count_from(sides, i));
    }
    return;
  }
  int *status = unread_status();
  for (int64_t i = 0; i < sides->shape[0]; i++) {
    CUSOLVER(sides->dtype, getrs, operation, n, columns_of(sides), batch_item(factors, i), n, batch_item(pivots, i),
             batch_item(sides, i), n, status);
  }
}

static void triangular_solve(const Array *sides, const Array *triangles, bool is_upper, bool has_unit_diagonal) {
  int n = rows_of(sides);
  cublasFillMode_t fill = is_upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
  cublasDiagType_t diagonal = has_unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  const void *one = library_scalar(sides->dtype, 1);
  for (int64_t i = 0; i < sides->shape[0]; i += is_batched(sides) ? MOST_IN_A_CALL : 1) {
    if (is_batched(sides)) {
      CUBLAS(sides->dtype, trsmBatched, CUBLAS_SIDE_LEFT, fill, CUBLAS_OP_N, diagonal, n, columns_of(sides), one,
             addresses_from(triangles, i), n, addresses_from(sides, i), n, count_from(sides, i));
    } else {
      CUBLAS(sides->dtype, trsm, CUBLAS_SIDE_LEFT, fill, CUBLAS_OP_N, diagonal, n, columns_of(sides), one,
             batch_item(triangles, i), n, batch_item(sides, i), n);
    }
  }
}

static void cholesky(const Array *matrices, const Array *status) {
  int n = rows_of(matrices), length = 0;
  if (is_batched(matrices)) {
    for (int64_t i = 0; i < matrices->shape[0]; i += MOST_IN_A_CALL) {
      CUSOLVER(matrices->dtype, potrfBatched, CUBLAS_FILL_MODE_LOWER, n, addresses_from(matrices, i), n,
               batch_item(status, i), count_from(matrices, i));
    }
    return;
  }
  CUSOLVER(matrices->dtype, potrf_bufferSize, CUBLAS_FILL_MODE_LOWER, n, matrices->data, n, &length);
  void *work = workspace(matrices, length);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    CUSOLVER(matrices->dtype, potrf, CUBLAS_FILL_MODE_LOWER, n, batch_item(matrices, i), n, work, length,
             batch_item(status, i));
  }
}

static void qr(const Array *matrices, const Array *scales) {
  int m = rows_of(matrices), n = columns_of(matrices), length = 0, *status = unread_status();
  CUSOLVER(matrices->dtype, geqrf_bufferSize, m, n, matrices->data, m, &length);
  void *work = workspace(matrices, length);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    CUSOLVER(matrices->dtype, geqrf, m, n, batch_item(matrices, i), m, batch_item(scales, i), work, length, status);
  }
}

static void form_q(const Array *reflectors, const Array *scales) {
  int m = rows_of(reflectors), n = columns_of(reflectors), k = (int)scales->shape[1];
  int length = 0, *status = unread_status();
  CUSOLVER(reflectors->dtype, orgqr_bufferSize, m, n, k, reflectors->data, m, scales->data, &length);
  void *work = workspace(reflectors, length);
  for (int64_t i = 0; i < reflectors->shape[0]; i++) {
    CUSOLVER(reflectors->dtype, orgqr, m, n, k, batch_item(reflectors, i), m, batch_item(scales, i), work, length,
             status);
  }
}

static void eigh(const Array *matrices, const Array *values, const Array *status, bool wants_vectors) {
  int n = rows_of(matrices), length = 0;
  cusolverEigMode_t job = wants_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  CUSOLVER(matrices->dtype, syevd_bufferSize, job, CUBLAS_FILL_MODE_LOWER, n, matrices->data, n, values->data, &length);
  void *work = workspace(matrices, length);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    CUSOLVER(matrices->dtype, syevd, job, CUBLAS_FILL_MODE_LOWER, n, batch_item(matrices, i), n, batch_item(values, i),
             work, length, batch_item(status, i));
  }
}

static void svd(const Array *matrices, const Array *values, const Array *u, const Array *vh, const Array *status) {
  int m = rows_of(matrices), n = columns_of(matrices), length = 0;
  signed char job = (signed char)(!u ? 'N' : columns_of(u) == m ? 'A' : 'S');
  CUSOLVER(matrices->dtype, gesvd_bufferSize, m, n, &length);
  void *work = workspace(matrices, length), *superdiagonal = workspace(matrices, n);
  for (int64_t i = 0; i < matrices->shape[0]; i++) {
    CUSOLVER(matrices->dtype, gesvd, job, job, m, n, batch_item(matrices, i), m, batch_item(values, i),
             batch_item(u, i), m, batch_item(vh, i), n, work, length, superdiagonal, batch_item(status, i));
  }
}

const LinalgKernels cuda_linalg = {.lu = lu,
                                   .lu_solve = lu_solve,
                                   .triangular_solve = triangular_solve,
                                   .cholesky = cholesky,
                                   .qr = qr,
                                   .form_q = form_q,
                                   .eigh = eigh,
                                   .svd = svd};
