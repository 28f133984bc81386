// Float32 matrix products by oneDNN's BLAS entry, which needs no primitive for each shape.
#include "backend/cpu/onednn/onednn.h"

#ifdef DDP_HAVE_ONEDNN

#include <stdatomic.h>

#include "backend/cpu/onednn/plans.h"
#include "backend/matmul.h"
#include "kernels/cpu/parallel.h"

typedef struct Batch {
  const Array *output, *left, *right;
  bool accumulate;
  _Atomic dnnl_status_t status;
} Batch;

static float *matrix_at(const Array *array, int64_t index) { return (float *)array->data + index * array->stride[0]; }

static void multiply_range(void *context, int64_t begin, int64_t end) {
  Batch *batch = context;
  const Array *output = batch->output, *left = batch->left, *right = batch->right;
  for (int64_t b = begin; b < end; b++) {
    dnnl_status_t status =
        dnnl_sgemm(matrix_is_row_major(left) ? 'N' : 'T', matrix_is_row_major(right) ? 'N' : 'T', output->shape[1],
                   output->shape[2], left->shape[2], 1, matrix_at(left, b), matrix_leading_dimension(left),
                   matrix_at(right, b), matrix_leading_dimension(right), batch->accumulate ? 1.0F : 0.0F,
                   matrix_at(output, b), matrix_leading_dimension(output));
    if (status != dnnl_success) {
      batch->status = status;
    }
  }
}

bool onednn_matmul(const Array *output, const Array *left, const Array *right, bool accumulate) {
  if (output->dtype != DTYPE_FLOAT32) {
    return false;
  }
  // The first call compiles the kernels.
  static bool has_run;
  if (!has_run) {
    onednn_require_headroom();
    has_run = true;
  }
  Batch batch = {output, left, right, accumulate, dnnl_success};
  // Threads take whole matrices if there are enough; otherwise the library splits each among them.
  if (output->shape[0] >= parallel_threads()) {
    parallel_for(output->shape[0], 1, multiply_range, &batch);
  } else {
    multiply_range(&batch, 0, output->shape[0]);
  }
  onednn_check(batch.status);
  return true;
}

#else

bool onednn_matmul(const Array *output, const Array *left, const Array *right, bool accumulate) {
  (void)output, (void)left, (void)right, (void)accumulate;
  return false;
}

#endif
