#include "core/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "core/deferral.h"

static void tensor_destroy(void *self) {
  Tensor *tensor = self;
  if (tensor->relocation.link) {
    relocation_remove(&tensor->relocation);
  }
  release(tensor->storage);
  release(tensor->node);
  release(tensor->grad);
  release(tensor->base);
  release(tensor->hooks);
  release(tensor->replica);
  release(tensor->split.partition);
  object_free(tensor);
}

static uint64_t last_id;

uint64_t tensor_last_id(void) { return last_id; }

// It has no memory and no strides yet.
static Tensor *tensor_new(Ints shape, DType dtype, Device device) {
  int64_t numel = shape_numel(shape);
  Tensor *tensor = object_new(sizeof *tensor, tensor_destroy);
  tensor->id = ++last_id;
  tensor->dtype = dtype;
  tensor->device = device;
  tensor->numel = numel;
  tensor->ndim = shape.count;
  for (int d = 0; d < shape.count; d++) {
    tensor->shape[d] = shape.at[d];
  }
  return tensor;
}

// For a tensor that has just been given its storage and its address.
static Tensor *follow_storage(Tensor *tensor) {
  if (storage_lacks_memory(tensor->storage)) {
    relocation_add(&tensor->relocation, tensor->storage, &tensor->data);
  }
  return tensor;
}

// An order lists dimensions from the outermost in memory to the innermost.
static const int row_major[MAX_DIMS] = {0, 1, 2, 3, 4, 5, 6, 7};
static const int channels_last[MAX_DIMS] = {0, 2, 3, 1};

static void lay_out(Tensor *tensor, const int *order) {
  int64_t stride = 1;
  for (int i = tensor->ndim - 1; i >= 0; i--) {
    // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.ArraySubscript): shape_numel has bounded ndim.
    tensor->stride[order[i]] = stride;
    stride *= tensor->shape[order[i]] ? tensor->shape[order[i]] : 1;
  }
}

static bool is_laid_out(const Tensor *tensor, const int *order) {
  int64_t stride = 1;
  for (int i = tensor->ndim - 1; i >= 0 && tensor->numel; i--) {
    if (tensor->shape[order[i]] != 1 && tensor->stride[order[i]] != stride) {
      return false;
    }
    stride *= tensor->shape[order[i]];
  }
  return !tensor->sparse;
}

// Dimensions whose stride says nothing keep their place.
static void find_order(const Tensor *tensor, int *order) {
  memcpy(order, row_major, sizeof row_major);
  for (int i = 0; i < tensor->ndim; i++) {
    for (int j = i + 1; j < tensor->ndim; j++) {
      int outer = order[i], inner = order[j];
      bool comparable = whole_size(tensor, outer) > 1 && whole_size(tensor, inner) > 1 && tensor->stride[outer] > 0;
      if (comparable && tensor->stride[outer] < tensor->stride[inner]) {
        order[i] = inner;
        order[j] = outer;
      }
    }
  }
}

typedef Storage *MakeStorage(Device device, int64_t bytes);

static Tensor *new_in_order(Ints shape, DType dtype, Device device, const int *order, MakeStorage *make) {
  Tensor *tensor = tensor_new(shape, dtype, device);
  lay_out(tensor, order);
  // The storage leaves the pool at once, so that the tensor can be found exclusive.
  size_t mark = pool_mark();
  tensor->storage = retain(make(device, tensor->numel * dtype_size(dtype)));
  pool_drain(mark);
  tensor->data = tensor->storage->data;
  return follow_storage(tensor);
}

Tensor *tensor_empty(Ints shape, DType dtype, Device device) {
  return new_in_order(shape, dtype, device, row_major, storage_new);
}

static ChannelsLast inherited_channels_last(Ints shape, const Tensor *model) {
  ChannelsLast old = model->storage->channels_last, sizes = {1, 1};
  for (int d = 0; d < shape.count; d++) {
    if (model->stride[d] > 0 && model->stride[d] < old.channels * old.pixels) {
      *(model->stride[d] < old.channels ? &sizes.channels : &sizes.pixels) *= shape.at[d];
    }
  }
  return sizes;
}

static Tensor *new_ordered(Ints shape, DType dtype, Device device, const Tensor *model, MakeStorage *make) {
  int order[MAX_DIMS];
  find_order(model, order);
  Tensor *tensor = new_in_order(shape, dtype, device, order, make);
  if (model->storage->channels_last.channels) {
    tensor->storage->channels_last = inherited_channels_last(shape, model);
  }
  return tensor;
}

Tensor *tensor_empty_ordered(Ints shape, DType dtype, Device device, const Tensor *model) {
  return new_ordered(shape, dtype, device, model, storage_new);
}

Tensor *tensor_without_memory(Ints shape, DType dtype, Device device, const Tensor *model) {
  return model ? new_ordered(shape, dtype, device, model, storage_without_memory)
               : new_in_order(shape, dtype, device, row_major, storage_without_memory);
}

Tensor *tensor_empty_like(const Tensor *model, DType dtype) {
  return tensor_empty_ordered(shape_of(model), dtype, model->device, model);
}

static Tensor *new_channels_last(Ints shape, DType dtype, Device device, MakeStorage *make) {
  Tensor *tensor = new_in_order(shape, dtype, device, channels_last, make);
  tensor->storage->channels_last = (ChannelsLast){shape.at[1], shape.at[2] * shape.at[3]};
  return tensor;
}

Tensor *tensor_empty_channels_last(Ints shape, DType dtype, Device device) {
  return new_channels_last(shape, dtype, device, storage_new);
}

Tensor *tensor_channels_last_without_memory(Ints shape, DType dtype, Device device) {
  return new_channels_last(shape, dtype, device, storage_without_memory);
}

static Tensor *plain_number(DType dtype, const void *value) {
  Tensor *tensor = tensor_empty(NO_INTS, dtype, DEVICE_CPU);
  memcpy(tensor->data, value, (size_t)dtype_size(dtype));
  tensor->is_number = true;
  return tensor;
}

Tensor *tensor_integer(int64_t value) { return plain_number(DTYPE_INT64, &value); }
Tensor *tensor_number(double value) { return plain_number(DTYPE_FLOAT64, &value); }
Tensor *tensor_boolean(bool value) { return plain_number(DTYPE_BOOL, &value); }

Tensor *tensor_over(Storage *storage, int64_t byte_offset, Ints shape, DType dtype) {
  Tensor *tensor = tensor_new(shape, dtype, storage->device);
  lay_out(tensor, row_major);
  tensor->storage = retain(storage);
  tensor->data = (char *)storage->data + byte_offset;
  return follow_storage(tensor);
}

static void sparse_rows_destroy(void *self) {
  SparseRows *entries = self;
  release(entries->rows);
  release(entries->values);
  free(entries);
}

static Tensor *sparse_over(Storage *storage, Ints shape, DType dtype) {
  Tensor *tensor = tensor_new(shape, dtype, storage->device);
  lay_out(tensor, row_major);
  tensor->storage = retain(storage);
  tensor->sparse = (SparseRows *)storage->owner;
  return tensor;
}

Tensor *tensor_sparse(Ints shape, Tensor *rows, Tensor *values) {
  SparseRows *entries = object_new(sizeof *entries, sparse_rows_destroy);
  Tensor *tensor = sparse_over(storage_borrow(values->device, NULL, 0, &entries->object), shape, values->dtype);
  tensor_set_entries(tensor, rows, values);
  return tensor;
}

void tensor_set_entries(Tensor *sparse, Tensor *rows, Tensor *values) {
  ASSIGN(sparse->sparse->rows, rows);
  ASSIGN(sparse->sparse->values, values);
  sparse->sparse->is_merged = false;
}

void tensor_refuse_sparse(const Tensor *tensor) {
  REQUIRE(!tensor->sparse, "expected a dense tensor, not a sparse %s; call :to_dense() on it first",
          tensor_text(tensor));
}

Tensor *tensor_window(const Tensor *source, Ints shape, Ints strides, int64_t offset) {
  tensor_refuse_sparse(source);
  Tensor *tensor = tensor_new(shape, source->dtype, source->device);
  for (int d = 0; d < shape.count; d++) {
    tensor->stride[d] = strides.at[d];
  }
  tensor->storage = retain(source->storage);
  tensor->data = (char *)source->data + (tensor->numel ? offset * dtype_size(source->dtype) : 0);
  return follow_storage(tensor);
}

Tensor *tensor_alias(const Tensor *source) {
  return source->sparse ? sparse_over(source->storage, shape_of(source), source->dtype)
                        : tensor_window(source, shape_of(source), strides_of(source), 0);
}

void tensor_rebind(Tensor *tensor, const Tensor *source) {
  if (tensor->relocation.link) {
    relocation_remove(&tensor->relocation);
  }
  tensor->array = source->array;
  tensor->numel = source->numel;
  tensor->device = source->device;
  tensor->sparse = source->sparse;
  ASSIGN(tensor->storage, source->storage);
  follow_storage(tensor);
  ASSIGN(tensor->base, NULL);
  tensor->is_unrecorded_view = false;
}

Tensor whole_description(const Tensor *tensor) {
  Tensor whole = *tensor;
  if (!is_split(tensor)) {
    return whole;
  }
  int dim = tensor->split.dim;
  int64_t size = tensor->split.partition->size, share = tensor->shape[dim] ? tensor->shape[dim] : 1;
  whole.shape[dim] = size;
  whole.numel = shape_numel(shape_of(&whole));
  whole.split.partition = NULL;
  // The dimensions that lie outside the split one in memory step over all its positions.
  for (int d = 0; d < tensor->ndim && size > 0 && tensor->stride[dim] > 0; d++) {
    bool is_outside = tensor->stride[d] > tensor->stride[dim] || (tensor->stride[d] == tensor->stride[dim] && d < dim);
    if (is_outside && tensor->stride[d] >= tensor->stride[dim] * share) {
      whole.stride[d] += tensor->stride[d] / share * (size - share);
    }
  }
  return whole;
}

bool tensor_is_contiguous(const Tensor *tensor) { return is_laid_out(tensor, row_major); }
bool tensor_is_channels_last(const Tensor *tensor) { return tensor->ndim == 4 && is_laid_out(tensor, channels_last); }

bool tensor_is_dense(const Tensor *tensor) {
  int order[MAX_DIMS];
  find_order(tensor, order);
  return is_laid_out(tensor, order);
}

bool tensor_same_layout(const Tensor *first, const Tensor *second) {
  if (first->sparse || second->sparse || !ints_equal(shape_of(first), shape_of(second))) {
    return false;
  }
  for (int d = 0; d < first->ndim && first->numel; d++) {
    if (first->shape[d] != 1 && first->stride[d] != second->stride[d]) {
      return false;
    }
  }
  return true;
}

// Takes dimensions from the innermost out. A new one can be cut only from a run of old ones that is evenly strided.
bool tensor_view_strides(const Tensor *input, Ints shape, int64_t *strides) {
  int old = input->ndim - 1;
  int64_t left = 1, stride = 1;
  for (int d = shape.count - 1; d >= 0; d--) {
    int64_t size = shape.at[d] ? shape.at[d] : 1;
    for (; input->numel && left % size != 0; old--) {
      if (left == 1) {
        stride = input->stride[old];
      } else if (input->shape[old] != 1 && input->stride[old] != stride * left) {
        return false;
      }
      left *= input->shape[old];
    }
    strides[d] = stride;
    stride *= size;
    left = input->numel ? left / size : 1;
  }
  return true;
}

bool tensor_repeats_elements(const Tensor *tensor) {
  for (int d = 0; d < tensor->ndim && tensor->numel; d++) {
    if (tensor->shape[d] > 1 && tensor->stride[d] == 0) {
      return true;
    }
  }
  return false;
}

int tensor_overlapping_dim(const Tensor *tensor, int64_t *reach) {
  int found = -1;
  for (int d = 0; d < tensor->ndim && tensor->numel; d++) {
    int64_t inside = 1;
    for (int other = 0; other < tensor->ndim; other++) {
      bool is_inside =
          tensor->stride[other] < tensor->stride[d] || (tensor->stride[other] == tensor->stride[d] && other > d);
      inside += is_inside ? (tensor->shape[other] - 1) * tensor->stride[other] : 0;
    }
    if (tensor->shape[d] > 1 && tensor->stride[d] < inside && (found < 0 || inside < *reach)) {
      found = d;
      *reach = inside;
    }
  }
  return found;
}

bool tensor_overlaps_itself(const Tensor *tensor) {
  int64_t reach = 0;
  return tensor_overlapping_dim(tensor, &reach) >= 0;
}

bool tensor_is_exclusive(const Tensor *tensor) {
  const Storage *storage = tensor->storage;
  return tensor->object.references == 1 && storage->object.references == 1 && storage->block && !storage->read_only &&
         !storage->pending && tensor->numel * dtype_size(tensor->dtype) == storage->bytes && tensor_is_dense(tensor);
}

void (*tensor_change_watcher)(Tensor *tensor);

int64_t tensor_span_bytes(const Tensor *tensor) {
  int64_t last = 0;
  for (int dim = 0; dim < tensor->ndim; dim++) {
    last += (tensor->shape[dim] - 1) * tensor->stride[dim];
  }
  return tensor->numel ? (last + 1) * dtype_size(tensor->dtype) : 0;
}

LinkedRange *tensor_range_among(const Tensor *tensor, LinkedRange *list) {
  int64_t start = (char *)tensor->data - (char *)tensor->storage->data;
  return list ? range_overlapping(list, start, start + tensor_span_bytes(tensor)) : NULL;
}

void tensor_begin_sync(Tensor *tensor) {
  REQUIRE(!tensor->storage->read_only, "cannot change this tensor in place: %s", tensor->storage->read_only);
  REQUIRE(!tensor_overlaps_itself(tensor),
          "cannot change an expanded or unfolded tensor in place, since its elements share memory; clone it first");
  // Such an operator writes through run_map, which may leave the new values deferred too.
  if (!modes.takes_deferred || !storage_lacks_memory(tensor->storage)) {
    storage_wait(tensor->storage);
    storage_fill_readers(tensor->storage);
  }
  if (tensor_change_watcher) {
    tensor_change_watcher(tensor);
  }
  tensor->storage->version++;
  tensor->storage->changed_by = modes.subject;
}

static uint64_t count_change(LinkedChanges *linked) {
  linked->changed_by = modes.subject;
  return ++linked->count;
}

void tensor_begin_change(Tensor *tensor) {
  tensor_begin_sync(tensor);
  Storage *storage = tensor->storage;
  if (storage->linked) {
    storage->linked_count = count_change(storage->linked);
  }
  for (LinkedRange *range = storage->ranges; range && (range = tensor_range_among(tensor, range));
       range = range->next) {
    range->linked_count = count_change(range->linked);
  }
}

const char *tensor_text(const Tensor *tensor) {
  return pool_format("%s %s", dtype_name(tensor->dtype), ints_text(shape_of(tensor)));
}
