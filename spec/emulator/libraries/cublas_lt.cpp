// cuBLASLt. The algorithm that it picks needs all the alignment, and some of the workspace, that it was promised.
#include <algorithm>
#include <cstring>

#include "cublasLt.h"
#include "libraries/gemm.h"
#include "libraries/numbers.h"

using namespace emulator;

struct cublasLtMatmulDescOpaque {
  cublasComputeType_t compute_type;
  cudaDataType scale_type;
  int32_t a_operation, b_operation;
  uint32_t epilogue;
  const void *bias;
};

struct cublasLtMatrixLayoutOpaque {
  Matrix matrix;
  int32_t batch_count;
};

struct cublasLtMatmulPreferenceOpaque {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = ~0U, alignments[4] = {256, 256, 256, 256};
};

// An algorithm's words: the alignments of A, B, C and D, and then its workspace.
static constexpr int WORKSPACE_WORD = 4;
static constexpr uint32_t WIDEST_LOAD = 16;
static constexpr int32_t MOST_BATCHES = 65535;

template <typename T> static cublasStatus_t set(T &field, const void *value, size_t bytes) {
  if (!value || bytes != sizeof field) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T> static cublasStatus_t destroy(T *object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy(product); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *product, cublasComputeType_t compute_type,
                                        cudaDataType scale_type) {
  *product = new cublasLtMatmulDescOpaque{compute_type, scale_type, 0, 0, CUBLASLT_EPILOGUE_DEFAULT, nullptr};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
  switch (attribute) {
  case CUBLASLT_MATMUL_DESC_TRANSA:
    return set(product->a_operation, value, bytes);
  case CUBLASLT_MATMUL_DESC_TRANSB:
    return set(product->b_operation, value, bytes);
  case CUBLASLT_MATMUL_DESC_EPILOGUE:
    return set(product->epilogue, value, bytes);
  default:
    return set(product->bias, value, bytes);
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  *layout = new cublasLtMatrixLayoutOpaque{{nullptr, type, (int64_t)rows, (int64_t)columns, leading, 0, false}, 1};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void *value,
                                                size_t bytes) {
  return attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? set(layout->batch_count, value, bytes)
                                                         : set(layout->matrix.batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  *preference = new cublasLtMatmulPreferenceOpaque;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void *value,
                                                    size_t bytes) {
  switch (attribute) {
  case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
    return set(preference->workspace_bytes, value, bytes);
  case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
    return set(preference->reduction_schemes, value, bytes);
  default:
    return set(preference->alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value, bytes);
  }
}

static cublasStatus_t describe(Gemm &gemm, cublasLtMatmulDesc_t product, cublasLtMatrixLayout_t a,
                               cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  gemm = {a->matrix, b->matrix, c->matrix, d->matrix, d->batch_count, product->compute_type, 0, 0, nullptr, nullptr, 0};
  gemm.a.is_transposed = product->a_operation != CUBLAS_OP_N;
  gemm.b.is_transposed = product->b_operation != CUBLAS_OP_N;
  if (product->scale_type != scale_type_of(product->compute_type) || d->batch_count < 1 || gemm.d.rows < 1 ||
      gemm.d.columns < 1 || a->batch_count != d->batch_count || b->batch_count != d->batch_count ||
      c->batch_count != d->batch_count) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  return d->batch_count > MOST_BATCHES ? CUBLAS_STATUS_NOT_SUPPORTED : check_gemm(gemm);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int room,
                                              cublasLtMatmulHeuristicResult_t results[], int *count) {
  Gemm gemm{};
  *count = 0;
  cublasStatus_t status = handle && room > 0 ? describe(gemm, product, a, b, c, d) : CUBLAS_STATUS_INVALID_VALUE;
  if (status == CUBLAS_STATUS_SUCCESS) {
    results[0] = {{}, std::min<size_t>(preference->workspace_bytes, gemm.d.rows * gemm.d.columns * 4), status};
    for (int i = 0; i < WORKSPACE_WORD; i++) {
      results[0].algo.data[i] = std::clamp(preference->alignments[i], 1U, WIDEST_LOAD);
    }
    results[0].algo.data[WORKSPACE_WORD] = results[0].workspaceSize;
    *count = 1;
  }
  return status;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  Gemm gemm{};
  if (cublasStatus_t status =
          handle ? describe(gemm, product, a_layout, b_layout, c_layout, d_layout) : CUBLAS_STATUS_NOT_INITIALIZED) {
    return status;
  }
  bool has_bias = product->epilogue == CUBLASLT_EPILOGUE_BIAS;
  if ((has_bias && !product->bias) || !is_aligned(workspace, 256) || (!workspace && workspace_bytes > 0) ||
      (algorithm && workspace_bytes < algorithm->data[WORKSPACE_WORD])) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const void *addresses[] = {a, b, c, d};
  for (int i = 0; algorithm && i < WORKSPACE_WORD; i++) {
    if (algorithm->data[i] == 0 || !is_aligned(addresses[i], algorithm->data[i])) {
      return CUBLAS_STATUS_NOT_SUPPORTED;
    }
  }
  gemm.a.data = a;
  gemm.b.data = b;
  gemm.c.data = c;
  gemm.d.data = d;
  gemm.bias = has_bias ? product->bias : nullptr;
  gemm.workspace = workspace;
  gemm.workspace_bytes = workspace_bytes;
  return queue_gemm(stream, gemm, alpha, beta);
}
