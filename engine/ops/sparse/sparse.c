// Row-sparse tensors: their arithmetic, and the operators that make and inspect them.
#include "ops/sparse/sparse.h"

#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

static Tensor *zero_rows(const Tensor *model, int64_t count, DType dtype) {
  int64_t room[MAX_DIMS];
  return new_zeros(resized_shape(shape_of(model), 0, count, room), dtype, model->device);
}

static Array repeated_along_rows(const Tensor *rows, const Tensor *values) {
  Array positions = {.data = rows->data, .dtype = DTYPE_INT64, .ndim = values->ndim, .stride = {rows->stride[0]}};
  for (int d = 0; d < values->ndim; d++) {
    positions.shape[d] = values->shape[d];
  }
  return positions;
}

Tensor *read_rows(const Tensor *table, const Tensor *rows) {
  Tensor *values = zero_rows(table, rows->numel, table->dtype);
  if (values->numel && table->numel) {
    Array positions = repeated_along_rows(rows, values);
    backend_for(table->device)->gather(&values->array, &table->array, &positions, 0);
  }
  return values;
}

void write_rows(Tensor *table, const Tensor *rows, const Tensor *values, bool accumulate) {
  if (values->numel && table->numel) {
    Array positions = repeated_along_rows(rows, values);
    backend_for(table->device)
        ->scatter(&table->array, &values->array, &positions, 0, accumulate ? SCATTER_ADD : SCATTER_ASSIGN);
  }
}

// Sums of 16-bit values are made in float32.
static Tensor *summed_into_rows(const Tensor *rows, Tensor *values, int64_t count) {
  DType wide = dtype_for_arithmetic(values->dtype);
  Tensor *sums = zero_rows(values, count, wide);
  write_rows(sums, rows, as_dtype(values, wide), true);
  return as_dtype(sums, values->dtype);
}

void sparse_merge(Tensor *sparse) {
  storage_wait(sparse->storage);
  SparseRows *entries = sparse->sparse;
  int64_t count = entries->rows->numel;
  if (entries->is_merged || count == 0) {
    entries->is_merged = true;
    return;
  }
  Tensor *order = OP(argsort, entries->rows), *sorted = OP(_gather, entries->rows, 0, order);
  // Each new row takes the next place. Blanks sort first and equal the 0 that is shifted in, so they take none.
  Tensor *previous = OP(_narrow_backward, OP(narrow, sorted, 0, 0, count - 1), 0, 1, count);
  Tensor *sorted_places = OP(cumsum, OP(ne, sorted, previous), 0);
  Tensor *places = tensor_empty_like(sorted, DTYPE_INT64);
  write_rows(places, order, sorted_places, false);

  int64_t most = count < sparse->shape[0] ? count : sparse->shape[0];
  Tensor *rows = zero_rows(sorted, most, DTYPE_INT64);
  write_rows(rows, sorted_places, sorted, false);
  tensor_set_entries(sparse, rows, summed_into_rows(places, entries->values, most));
  entries->is_merged = true;
}

void sparse_trim(Tensor *sparse) {
  storage_wait(sparse->storage);
  SparseRows *entries = sparse->sparse;
  Tensor *is_kept = OP(ne, entries->rows, 0), *rows = OP(_masked_select, entries->rows, 0, is_kept);
  if (rows->numel < entries->rows->numel) {
    bool was_merged = entries->is_merged;
    tensor_set_entries(sparse, rows, OP(_masked_select, entries->values, 0, is_kept));
    entries->is_merged = was_merged;
  }
}

Tensor *sparse_converted(const Tensor *sparse, DType dtype, Device device) {
  storage_wait(sparse->storage);
  const SparseRows *entries = sparse->sparse;
  Tensor *values = OP(_convert, entries->values, dtype, device);
  Tensor *copy = tensor_sparse(shape_of(sparse), on_device(entries->rows, device), values);
  copy->sparse->is_merged = entries->is_merged;
  return copy;
}

Tensor *sparse_sum(Tensors parts) {
  Tensor **rows = pool_allocate((size_t)parts.count, sizeof(Tensor *));
  Tensor **values = pool_allocate((size_t)parts.count, sizeof(Tensor *));
  for (int i = 0; i < parts.count; i++) {
    storage_wait(parts.at[i]->storage);
    rows[i] = parts.at[i]->sparse->rows;
    values[i] = parts.at[i]->sparse->values;
  }
  return tensor_sparse(shape_of(parts.at[0]), OP(cat, ((Tensors){rows, parts.count})),
                       as_contiguous(OP(cat, ((Tensors){values, parts.count}))));
}

Tensor *sparse_to_dense(const Tensor *sparse) {
  storage_wait(sparse->storage);
  return summed_into_rows(sparse->sparse->rows, sparse->sparse->values, sparse->shape[0]);
}

void sparse_add_to(Tensor *dense, const Tensor *sparse) {
  storage_wait(sparse->storage);
  write_rows(dense, sparse->sparse->rows, as_dtype(sparse->sparse->values, dense->dtype), true);
}

Tensor *stored_values(Tensor *tensor) {
  if (!tensor->sparse) {
    return tensor;
  }
  sparse_merge(tensor);
  return tensor->sparse->values;
}

// ---- Operators ----

static Tensor *sparse_coo_tensor_forward(Call *call) {
  Tensor *indices = call->args[0].tensor, *values = call->args[1].tensor;
  Ints shape = ints_of(call->args[2]);
  shape_numel(shape);
  REQUIRE(shape.count > 0, "size must have at least one dimension");
  REQUIRE(indices->ndim == 2 && indices->shape[0] == 1,
          "indices must have shape {1, entries}, since only the first dimension can be sparse, not %s",
          ints_text(shape_of(indices)));
  int64_t room[MAX_DIMS];
  require_real(values, "values");
  require_shape(values, resized_shape(shape, 0, indices->numel, room), "values");
  Tensor *rows = checked_indices(OP(select, indices, 0, 0), (IndexRange){.limit = shape.at[0]}, "indices", "rows");
  return tensor_sparse(shape, OP(_contiguous, rows), OP(_contiguous, values));
}

OPERATOR(sparse_coo_tensor, DDP_AS_FUNCTION, "Tensor indices, Tensor values, Shape size",
         "A sparse tensor whose row indices[1][i] holds values[i]. Rows that repeat add up.",
         .forward = sparse_coo_tensor_forward);

static Tensor *to_dense_forward(Call *call) { return sparse_to_dense(call->args[0].tensor); }
static void to_dense_backward(const Backward *back) { GIVE(back, 0, back->grad); }

OPERATOR(_to_dense, INTERNAL, "Tensor input", "A dense copy of a sparse tensor.", .flags = OP_SPARSE,
         .forward = to_dense_forward, .backward = to_dense_backward);

static Tensor *to_dense_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  return input->sparse ? OP(_to_dense, input) : input;
}

OPERATOR(to_dense, DDP_AS_METHOD, "Tensor input", "A dense copy of a sparse tensor; a dense tensor itself.",
         .flags = OP_SPARSE, .composite = to_dense_composite, .split = split_like_input);

static Tensor *sparse_input(const Call *call) {
  Tensor *input = call->args[0].tensor;
  REQUIRE(input->sparse, "input must be a sparse tensor, but is a dense %s", tensor_text(input));
  return input;
}

static Tensor *coalesce_forward(Call *call) {
  Tensor *input = sparse_input(call);
  Tensor *result = input->sparse->is_merged ? input : sparse_converted(input, input->dtype, input->device);
  sparse_merge(result);
  return result;
}

OPERATOR(coalesce, DDP_AS_METHOD, "Tensor input", "The same sparse tensor with each row once, in order.",
         .flags = OP_SPARSE, .forward = coalesce_forward);

static Tensor *is_coalesced_forward(Call *call) {
  const SparseRows *entries = sparse_input(call)->sparse;
  add_result(call, value_from_boolean(entries->is_merged || entries->rows->numel < 2));
  return NULL;
}

OPERATOR(is_coalesced, DDP_AS_METHOD, "Tensor input", "Whether a sparse tensor is known to hold each row once.",
         .flags = OP_SPARSE, .forward = is_coalesced_forward);

static const SparseRows *entries_shown(const Call *call) {
  Tensor *input = sparse_input(call);
  if (call->op->name[0] != '_') {
    sparse_merge(input);
  }
  sparse_trim(input);
  return input->sparse;
}

static Tensor *indices_forward(Call *call) { return OP(unsqueeze, OP(clone, entries_shown(call)->rows), 0); }
static Tensor *values_forward(Call *call) { return tensor_alias(entries_shown(call)->values); }

OPERATOR(indices, DDP_AS_METHOD, "Tensor input", "The rows that a sparse tensor holds, each once: shape {1, rows}.",
         .flags = OP_SPARSE, .forward = indices_forward);
OPERATOR(values, DDP_AS_METHOD, "Tensor input", "The values of those rows, on the same memory.", .flags = OP_SPARSE,
         .forward = values_forward);
OPERATOR(_indices, DDP_AS_METHOD, "Tensor input", "As indices, without coalescing.", .flags = OP_SPARSE,
         .forward = indices_forward);
OPERATOR(_values, DDP_AS_METHOD, "Tensor input", "As values, without coalescing.", .flags = OP_SPARSE,
         .forward = values_forward);
