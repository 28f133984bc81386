// The matrix product behind cuBLASLt: D = alpha A B + beta C + bias, on column-major matrices.
#ifndef DDP_EMULATOR_LIBRARIES_GEMM_H
#define DDP_EMULATOR_LIBRARIES_GEMM_H

#include "cublas_v2.h"

namespace emulator {

// `rows` and `columns` are as stored, before any transposition.
struct Matrix {
  const void *data;
  cudaDataType type;
  int64_t rows, columns, leading, batch_stride;
  bool is_transposed;
};

struct Gemm {
  Matrix a, b, c, d;
  int batch_count;
  cublasComputeType_t compute_type;
  double alpha, beta;
  const void *bias; // One for each row of D, in D's type.
  void *workspace;
  size_t workspace_bytes;
};

// The type of alpha and beta.
cudaDataType scale_type_of(cublasComputeType_t compute_type);

cublasStatus_t check_gemm(const Gemm &gemm);
cublasStatus_t queue_gemm(cudaStream_t stream, Gemm gemm, const void *alpha, const void *beta);

} // namespace emulator

#endif
