// Matrix products through cuBLASLt.
//
// It is column-major, and reads our row-major output as its transpose. So it is asked for right' * left', and its
// bias, one value for each of its rows, is ours.
#include "backend/cuda/matmul.h"

#include <cublasLt.h>
#include <limits.h>
#include <stdio.h>

#include "backend/chunked_sums.h"
#include "backend/cuda/families.h"
#include "backend/cuda/libraries.h"
#include "backend/cuda/plans.h"
#include "backend/matmul.h"
#include "kernels/cuda/linalg/direct_matmul.h"
#include "kernels/cuda/pointwise/add_bias.h"
#include "kernels/cuda/primitives.h"

// Up to these sizes, our own kernel has finished before the library would have launched one.
enum { TINY_DEPTH = 256, TINY_MULTIPLICATIONS = 1 << 21 };

enum { WORKSPACE_BYTES = 32 << 20 };

// Many of the library's kernels have the batch as a dimension of their grid.
enum { MOST_BATCHES = 65535 };

// A matrix as cuBLAS finds it in memory.
typedef struct Operand {
  int64_t rows, columns, leading, batch_stride, is_transposed, alignment;
} Operand;

enum { A, B, D, OPERANDS };

typedef struct MatmulKey {
  int64_t gpu, dtype, output_dtype, uses_tf32, batches, has_bias;
  Operand operands[OPERANDS];
} MatmulKey;

typedef struct MatmulPlan {
  MatmulKey key;
  bool is_made, is_supported;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t layouts[OPERANDS];
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulHeuristicResult_t choice;
} MatmulPlan;

static void release(void *held) {
  MatmulPlan *plan = held;
  if (plan->operation) {
    cublasLtMatmulDescDestroy(plan->operation);
  }
  if (plan->preference) {
    cublasLtMatmulPreferenceDestroy(plan->preference);
  }
  for (int i = 0; i < OPERANDS; i++) {
    if (plan->layouts[i]) {
      cublasLtMatrixLayoutDestroy(plan->layouts[i]);
    }
  }
  *plan = (MatmulPlan){.key = plan->key};
}

static PlanCache plans = {.key_bytes = sizeof(MatmulKey), .plan_bytes = sizeof(MatmulPlan), .release = release};

static int64_t alignment_of(uintptr_t address) {
  address |= VECTOR_BYTES;
  return (int64_t)(address & (~address + 1));
}

static Operand operand_of(const Array *matrix, const Array *bias) {
  bool is_row_major = matrix_is_row_major(matrix);
  return (Operand){.rows = matrix->shape[is_row_major ? 2 : 1],
                   .columns = matrix->shape[is_row_major ? 1 : 2],
                   .leading = matrix_leading_dimension(matrix),
                   .batch_stride = matrix->shape[0] > 1 ? matrix->stride[0] : 0,
                   .is_transposed = !is_row_major,
                   .alignment = alignment_of((uintptr_t)matrix->data | (uintptr_t)(bias ? bias->data : NULL))};
}

static cudaDataType_t library_type(DType dtype) {
  static const cudaDataType_t types[DTYPE_COUNT] = {[DTYPE_FLOAT16] = CUDA_R_16F,
                                                    [DTYPE_BFLOAT16] = CUDA_R_16BF,
                                                    [DTYPE_FLOAT32] = CUDA_R_32F,
                                                    [DTYPE_FLOAT64] = CUDA_R_64F};
  return types[dtype];
}

static void describe_operand(MatmulPlan *plan, int which) {
  const Operand *operand = &plan->key.operands[which];
  cublasLtMatrixLayout_t *layout = &plan->layouts[which];
  DType dtype = (DType)(which == D ? plan->key.output_dtype : plan->key.dtype);
  CUBLAS_CHECK(cublasLtMatrixLayoutCreate(layout, library_type(dtype), (uint64_t)operand->rows,
                                          (uint64_t)operand->columns, operand->leading));
  int32_t batches = (int32_t)plan->key.batches;
  if (batches > 1) {
    CUBLAS_CHECK(
        cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, sizeof batches));
    CUBLAS_CHECK(cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                  &operand->batch_stride, sizeof operand->batch_stride));
  }
}

static void set_option(const MatmulPlan *plan, cublasLtMatmulDescAttributes_t option, int32_t value) {
  CUBLAS_CHECK(cublasLtMatmulDescSetAttribute(plan->operation, option, &value, sizeof value));
}

static void set_bias(const MatmulPlan *plan, const Array *bias) {
  CUBLAS_CHECK(cublasLtMatmulDescSetAttribute(plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias->data,
                                              sizeof bias->data));
}

static void prefer(const MatmulPlan *plan, cublasLtMatmulPreferenceAttributes_t option, uint32_t value) {
  CUBLAS_CHECK(cublasLtMatmulPreferenceSetAttribute(plan->preference, option, &value, sizeof value));
}

static bool is_refusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH;
}

static void choose_algorithm(MatmulPlan *plan) {
  const Operand *operands = plan->key.operands;
  uint64_t workspace_bytes = WORKSPACE_BYTES;
  CUBLAS_CHECK(cublasLtMatmulPreferenceCreate(&plan->preference));
  CUBLAS_CHECK(cublasLtMatmulPreferenceSetAttribute(plan->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                    &workspace_bytes, sizeof workspace_bytes));
  // The other ways to split a long sum round its parts to the output's dtype.
  prefer(plan, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  prefer(plan, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, (uint32_t)operands[A].alignment);
  prefer(plan, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, (uint32_t)operands[B].alignment);
  prefer(plan, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, (uint32_t)operands[D].alignment);
  prefer(plan, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, (uint32_t)operands[D].alignment);
  int found = 0;
  cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic((cublasLtHandle_t)cuda_cublas(), plan->operation,
                                                         plan->layouts[A], plan->layouts[B], plan->layouts[D],
                                                         plan->layouts[D], plan->preference, 1, &plan->choice, &found);
  if (!is_refusal(status)) {
    cuda_check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
  }
  plan->is_supported = status == CUBLAS_STATUS_SUCCESS && found > 0;
}

static void make_plan(MatmulPlan *plan, const Array *bias) {
  const MatmulKey *key = &plan->key;
  release(plan); // An earlier try may have failed halfway.
  cublasComputeType_t compute = key->uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  CUBLAS_CHECK(cublasLtMatmulDescCreate(&plan->operation, key->dtype == DTYPE_FLOAT64 ? CUBLAS_COMPUTE_64F : compute,
                                        library_type(dtype_for_arithmetic((DType)key->dtype))));
  set_option(plan, CUBLASLT_MATMUL_DESC_TRANSA, key->operands[A].is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set_option(plan, CUBLASLT_MATMUL_DESC_TRANSB, key->operands[B].is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (bias) {
    set_option(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set_bias(plan, bias);
  }
  for (int i = 0; i < OPERANDS; i++) {
    describe_operand(plan, i);
  }
  choose_algorithm(plan);
  plan->is_made = true;
}

static void check_size(int64_t size) {
  if (size > INT_MAX) {
    cuda_fail("a size or stride of %lld is beyond cuBLAS, which takes up to %d; multiply in pieces", (long long)size,
              INT_MAX);
  }
}

// Returns false if the library has no kernel for it.
static bool multiply_in_library(const Array *output, const Array *left, const Array *right, const Array *bias,
                                bool adds) {
  MatmulKey key = {.gpu = cuda_gpu->index,
                   .dtype = left->dtype,
                   .output_dtype = output->dtype,
                   .uses_tf32 = cuda_allows_tf32 && left->dtype == DTYPE_FLOAT32,
                   .batches = output->shape[0],
                   .has_bias = bias != NULL,
                   .operands = {operand_of(right, NULL), operand_of(left, NULL), operand_of(output, bias)}};
  for (int i = 0; i < OPERANDS; i++) {
    check_size(key.operands[i].columns);
    check_size(key.operands[i].leading);
  }
  MatmulPlan *plan = plan_for(&plans, &key);
  if (!plan->is_made) {
    make_plan(plan, bias);
  }
  if (!plan->is_supported) {
    return false;
  }
  if (bias) {
    set_bias(plan, bias);
  }
  size_t bytes = plan->choice.workspaceSize;
  cublasStatus_t status = cublasLtMatmul(
      (cublasLtHandle_t)cuda_cublas(), plan->operation, library_scalar(output->dtype, 1), right->data, plan->layouts[A],
      left->data, plan->layouts[B], library_scalar(output->dtype, adds), output->data, plan->layouts[D], output->data,
      plan->layouts[D], &plan->choice.algo, bytes ? cuda_scratch((int64_t)bytes) : NULL, bytes, cuda_gpu->stream);
  plan->is_supported = !is_refusal(status);
  if (plan->is_supported) {
    cuda_check_cublas(status, "cublasLtMatmul");
  }
  return plan->is_supported;
}

// ---- What the library refuses, such as bfloat16 before Ampere ----

Array cuda_new_matrices(DType dtype, int64_t batches, int64_t rows, int64_t columns) {
  void *data = cuda_scratch(batches * rows * columns * dtype_size(dtype));
  return (Array){data, dtype, 3, {batches, rows, columns}, {rows * columns, columns, 1}};
}

// A contiguous copy in the arithmetic type. A matrix that the whole batch shares is copied once.
static Array plain_copy(const Array *factor) {
  Array distinct = *factor;
  distinct.shape[0] = factor->stride[0] ? factor->shape[0] : 1;
  Array copy =
      cuda_new_matrices(dtype_for_arithmetic(factor->dtype), distinct.shape[0], factor->shape[1], factor->shape[2]);
  cuda_copy(&copy, &distinct);
  copy.shape[0] = factor->shape[0];
  copy.stride[0] = factor->stride[0] ? copy.stride[0] : 0;
  return copy;
}

static void warn_of_slow_kernel(const Array *left, const Array *right) {
  static bool has_warned;
  if (!has_warned) {
    has_warned = true;
    (void)fprintf(stderr,
                  "ddp-lua: warning: cuBLASLt refuses %lld product(s) of %lldx%lld by %lldx%lld, so a much slower "
                  "kernel runs; try a smaller batch, and see ddp.cuda.stats().slow_matmuls\n",
                  (long long)left->shape[0], (long long)left->shape[1], (long long)left->shape[2],
                  (long long)right->shape[1], (long long)right->shape[2]);
  }
}

// output = left * right + addend. The addend is NULL, or has the output's shape.
static void multiply_refused(const Array *output, const Array *left, const Array *right, const Array *addend) {
  Array plain_left = plain_copy(left), plain_right = plain_copy(right);
  Array product = cuda_new_matrices(plain_left.dtype, output->shape[0], output->shape[1], output->shape[2]);
  if (!multiply_in_library(&product, &plain_left, &plain_right, NULL, false)) {
    warn_of_slow_kernel(left, right);
    cuda_direct_matmul(&product, &plain_left, &plain_right, NULL);
  }
  if (addend) {
    cuda_map(&(Map){FORMULA_add, product.dtype, output, 2, {{.array = product}, {.array = *addend}}});
  } else {
    cuda_copy(output, &product);
  }
  cuda_stats.slow_matmuls++;
}

// ---- The entries ----

static Array over_rows(const Array *bias, const Array *output) {
  const int64_t *shape = output->shape;
  return (Array){bias ? bias->data : NULL, output->dtype, 3, {shape[0], shape[1], shape[2]}, {0, 0, 1}};
}

static void multiply_batch(const Array *output, const Array *left, const Array *right, const Array *bias, bool adds) {
  if (multiply_in_library(output, left, right, bias, adds)) {
    return;
  }
  if (!bias) {
    multiply_refused(output, left, right, adds ? output : NULL);
  } else if (multiply_in_library(output, left, right, NULL, false)) {
    cuda_add_bias(output, bias);
  } else {
    Array addend = over_rows(bias, output);
    multiply_refused(output, left, right, &addend);
  }
}

static Array batch_from(Array matrices, int64_t first) {
  matrices.data = (char *)matrices.data + first * matrices.stride[0] * dtype_size(matrices.dtype);
  matrices.shape[0] = matrices.shape[0] - first < MOST_BATCHES ? matrices.shape[0] - first : MOST_BATCHES;
  return matrices;
}

// With `adds` there is no bias.
static void multiply_reals(const Array *output, const Array *left, const Array *right, const Array *bias, bool adds) {
  for (int64_t first = 0; first < output->shape[0]; first += MOST_BATCHES) {
    Array outputs = batch_from(*output, first), lefts = batch_from(*left, first), rights = batch_from(*right, first);
    multiply_batch(&outputs, &lefts, &rights, bias, adds);
  }
}

void cuda_multiply_into(const Array *output, const Array *left, const Array *right, bool adds) {
  multiply_reals(output, left, right, NULL, adds);
}

// Without a bias, the output may be float32 though the factors are 16 bits wide.
static void multiply_short(const Array *output, const Array *left, const Array *right, const Array *bias) {
  int64_t depth = left->shape[2];
  bool is_tiny = depth <= TINY_DEPTH && array_numel(output) * depth <= TINY_MULTIPLICATIONS;
  if (is_tiny || !dtype_is_real(output->dtype)) {
    cuda_direct_matmul(output, left, right, bias);
  } else {
    multiply_reals(output, left, right, bias, false);
  }
}

static void multiply(const Array *output, const Array *left, const Array *right, const Array *bias) {
  if (!sum_is_long(left->dtype, left->shape[2])) {
    multiply_short(output, left, right, bias);
    return;
  }
  Array addend = over_rows(bias, output);
  ChunkKernels kernels = {cuda_scratch, cuda_host->pool_mark, cuda_host->pool_drain,
                          cuda_map,     cuda_reduce,          .matmul = multiply_short};
  chunked_matmul(&kernels, output, left, right, bias ? &addend : NULL);
}

const MatmulKernels cuda_matmul_kernels = {.multiply = multiply};
