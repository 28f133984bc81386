#include "libraries/gemm.h"

#include <vector>

#include "libraries/numbers.h"
#include "runtime/emulator.h"

namespace emulator {

static int64_t rows_used(const Matrix &matrix) { return matrix.is_transposed ? matrix.columns : matrix.rows; }
static int64_t columns_used(const Matrix &matrix) { return matrix.is_transposed ? matrix.rows : matrix.columns; }

cudaDataType scale_type_of(cublasComputeType_t compute_type) {
  return compute_type == CUBLAS_COMPUTE_64F ? CUDA_R_64F : compute_type == CUBLAS_COMPUTE_16F ? CUDA_R_16F : CUDA_R_32F;
}

static bool types_are_supported(const Gemm &gemm) {
  cudaDataType input = gemm.a.type, output = gemm.d.type;
  if (gemm.b.type != input || gemm.c.type != output || (input == CUDA_R_16BF && capability_of(current_device()) < 80)) {
    return false;
  }
  if (gemm.compute_type == CUBLAS_COMPUTE_32F || gemm.compute_type == CUBLAS_COMPUTE_32F_PEDANTIC) {
    return input != CUDA_R_64F && (output == input || output == CUDA_R_32F);
  }
  return input == scale_type_of(gemm.compute_type) && output == input;
}

cublasStatus_t check_gemm(const Gemm &gemm) {
  for (const Matrix *matrix : {&gemm.a, &gemm.b, &gemm.c, &gemm.d}) {
    if (matrix->rows < 0 || matrix->columns < 0 || matrix->leading < std::max<int64_t>(1, matrix->rows)) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
  }
  if (gemm.batch_count < 0 || columns_used(gemm.a) != rows_used(gemm.b) || rows_used(gemm.a) != gemm.d.rows ||
      columns_used(gemm.b) != gemm.d.columns || gemm.c.rows != gemm.d.rows || gemm.c.columns != gemm.d.columns) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  return types_are_supported(gemm) && !is_told_to_refuse("products") ? CUBLAS_STATUS_SUCCESS
                                                                     : CUBLAS_STATUS_NOT_SUPPORTED;
}

static Matrix of_batch(Matrix matrix, int batch) {
  matrix.data = (const char *)matrix.data + batch * matrix.batch_stride * (int64_t)bytes_of(matrix.type);
  return matrix;
}

static void require_matrix(cudaStream_t stream, const Matrix &matrix, const char *what) {
  if (matrix.rows > 0 && matrix.columns > 0) {
    size_t size = bytes_of(matrix.type);
    require_device_memory(stream, matrix.data, ((matrix.columns - 1) * matrix.leading + matrix.rows) * size, what);
    if (!is_aligned(matrix.data, size)) {
      fault("%s is at the misaligned address %p", what, matrix.data);
    }
  }
}

// The stored columns one after another, or else the stored rows.
static void unpack(const Matrix &matrix, bool by_columns, bool as_tf32, std::vector<double> &lines) {
  lines.resize(matrix.rows * matrix.columns);
  for (int64_t column = 0; column < matrix.columns; column++) {
    for (int64_t row = 0; row < matrix.rows; row++) {
      double value = read_number(matrix.data, matrix.type, column * matrix.leading + row);
      int64_t position = by_columns ? column * matrix.rows + row : row * matrix.columns + column;
      lines[position] = as_tf32 ? round_to_tf32(value) : value;
    }
  }
}

static void multiply(cudaStream_t stream, const Gemm &gemm, int batch) {
  Matrix a = of_batch(gemm.a, batch), b = of_batch(gemm.b, batch);
  Matrix c = of_batch(gemm.c, batch), d = of_batch(gemm.d, batch);
  require_matrix(stream, a, "cuBLAS's matrix A");
  require_matrix(stream, b, "cuBLAS's matrix B");
  require_matrix(stream, d, "cuBLAS's result");
  if (gemm.beta != 0) {
    require_matrix(stream, c, "cuBLAS's matrix C");
  }
  std::vector<double> rows, columns;
  bool as_tf32 = gemm.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
  unpack(a, a.is_transposed, as_tf32, rows);
  unpack(b, !b.is_transposed, as_tf32, columns);
  int64_t depth = columns_used(a);
  for (int64_t column = 0; column < d.columns; column++) {
    for (int64_t row = 0; row < d.rows; row++) {
      double value = gemm.alpha * dot(rows.data() + row * depth, columns.data() + column * depth, depth);
      value += gemm.beta != 0 ? gemm.beta * read_number(c.data, c.type, column * c.leading + row) : 0;
      value += gemm.bias ? read_number(gemm.bias, d.type, row) : 0;
      write_number((void *)d.data, d.type, column * d.leading + row, value);
    }
  }
}

cublasStatus_t queue_gemm(cudaStream_t stream, Gemm gemm, const void *alpha, const void *beta) {
  cublasStatus_t status = alpha && beta ? check_gemm(gemm) : CUBLAS_STATUS_INVALID_VALUE;
  if (status != CUBLAS_STATUS_SUCCESS || gemm.d.rows == 0 || gemm.d.columns == 0) {
    return status;
  }
  if (device_of(stream) != current_device()) {
    fault("cuBLAS was called for a stream of GPU %d while GPU %d is current", device_of(stream), current_device());
  }
  if (gemm.d.data == gemm.a.data || gemm.d.data == gemm.b.data || (gemm.batch_count > 1 && gemm.d.batch_stride == 0)) {
    fault("cuBLAS's result overlaps an operand, or the result of another batch");
  }
  gemm.alpha = read_number(alpha, scale_type_of(gemm.compute_type), 0);
  gemm.beta = read_number(beta, scale_type_of(gemm.compute_type), 0);
  enqueue(stream, [=] {
    require_device_memory(stream, gemm.bias, gemm.bias ? gemm.d.rows * bytes_of(gemm.d.type) : 0, "cuBLAS's bias");
    spoil_workspace(stream, gemm.workspace, gemm.workspace_bytes, "cuBLAS's workspace");
    for (int batch = 0; batch < gemm.batch_count; batch++) {
      multiply(stream, gemm, batch);
    }
  });
  return status;
}

} // namespace emulator
