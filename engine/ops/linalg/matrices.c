#include "ops/linalg/matrices.h"

#include <inttypes.h>
#include <limits.h>

void require_matrices(const Tensor *tensor, const char *argument) {
  REQUIRE(tensor->ndim >= 2, "%s must be a matrix or a batch of them, but has shape %s", argument,
          ints_text(seen_shape(tensor)));
}

void require_square(const Tensor *tensor, const char *argument) {
  require_matrices(tensor, argument);
  REQUIRE(row_count(tensor) == column_count(tensor), "%s must hold square matrices, not ones of %" PRId64 " x %" PRId64,
          argument, row_count(tensor), column_count(tensor));
}

void require_factorable(const Tensor *tensor, const char *argument) {
  require_matrices(tensor, argument);
  REQUIRE(tensor->dtype == DTYPE_FLOAT32 || tensor->dtype == DTYPE_FLOAT64,
          "%s must be float32 or float64, not %s; convert it with :float()", argument, dtype_name(tensor->dtype));
  // LAPACK counts in an int, also its workspace, which is a few times a matrix.
  REQUIRE((double)row_count(tensor) * (double)column_count(tensor) <= INT_MAX / 8.0,
          "%s has matrices of %" PRId64 " x %" PRId64 ", but they may have at most %d elements", argument,
          row_count(tensor), column_count(tensor), INT_MAX / 8);
}

void require_of_each(Tensor *holds, const Tensor *matrices, const char *problem) {
  Tensor *flags = as_contiguous(as_dtype(holds, DTYPE_INT64));
  if (is_split(matrices) && modes.placement == ON_SHARES) {
    flags = whole_of(mark_split(flags, matrices->split));
  }
  if (flags->numel) {
    const char *words =
        flags->ndim ? pool_format("of %" PRId64 " %s", flags->numel, problem) : pool_format("the matrix %s", problem);
    IndexCheck check = {.range = {.limit = 1},
                        .subject = modes.subject,
                        .argument = flags->ndim ? "matrix" : NULL,
                        .complaint = intern(words)};
    backend_for(flags->device)->check_indices(&flags->array, &check);
  }
}

static Ints extended(Ints batch, Ints item, int64_t *room) {
  for (int d = 0; d < batch.count + item.count; d++) {
    room[d] = d < batch.count ? batch.at[d] : item.at[d - batch.count];
  }
  return (Ints){room, batch.count + item.count};
}

Tensor *new_matrices(Ints batch, int64_t rows, int64_t columns, const Tensor *model) {
  int64_t shape[MAX_DIMS], strides[MAX_DIMS];
  const Tensor *memory = tensor_empty(extended(batch, INTS(columns, rows), shape), model->dtype, model->device);
  return tensor_window(memory, extended(batch, INTS(rows, columns), shape),
                       extended((Ints){memory->stride, batch.count}, INTS(1, rows), strides), 0);
}

Tensor *column_major_copy(Tensor *matrices, Ints batch) {
  Tensor *copy =
      new_matrices(batch, matrices->shape[matrices->ndim - 2], matrices->shape[matrices->ndim - 1], matrices);
  run_copy(copy, matrices);
  return copy;
}

Tensor *as_column_major(Tensor *matrices, Ints batch) {
  bool is_usable =
      shape_numel(batch_shape(matrices)) == shape_numel(batch) && tensor_is_contiguous(transposed(matrices));
  return is_usable ? matrices : column_major_copy(matrices, batch);
}

Tensor *new_vectors(const Tensor *matrices, int64_t length, DType dtype) {
  int64_t shape[MAX_DIMS];
  return tensor_empty(extended(batch_shape(matrices), INTS(length), shape), dtype, matrices->device);
}

Tensor *new_status(const Tensor *matrices) { return new_zeros(batch_shape(matrices), DTYPE_INT32, matrices->device); }

const Array *batch_array(const Tensor *tensor, int item_dims) {
  if (!tensor) {
    return NULL;
  }
  int batch_dims = tensor->ndim - item_dims;
  Array *array = pool_allocate(1, sizeof *array);
  *array = (Array){.data = tensor->data, .dtype = tensor->dtype, .ndim = 1 + item_dims};
  array->shape[0] = shape_numel((Ints){tensor->shape, batch_dims});
  array->stride[0] = 1;
  for (int d = 1; d <= item_dims; d++) {
    array->shape[d] = tensor->shape[batch_dims + d - 1];
    array->stride[d] = array->stride[0];
    array->stride[0] *= array->shape[d];
  }
  return array;
}

bool split_matrices(Call *call) { return split_rows(call, last_dims(ARG(0), 2)); }

bool split_checked_matrices(Call *call) {
  before_split_collective();
  return split_matrices(call);
}
