// Tensors and memory, as ddp.h shows them.
#include <math.h>
#include <string.h>

#include "autograd/graph.h"
#include "dispatch/checks.h"
#include "dispatch/linked_copies.h"
#include "dispatch/placement/shares.h"
#include "dispatch/view_tracking.h"

void ddp_tensor_release(ddp_tensor *tensor) { release(tensor); }

// The records have left the cache by the time that Lua collects. So each is fetched ahead, and later what it points to.
void ddp_tensors_release(ddp_tensor *const *tensors, int count) {
  enum { LEAD = 4 };
  for (int i = -2 * LEAD; i < count; i++) {
    if (i + 2 * LEAD < count && tensors[i + 2 * LEAD]) {
      prefetch_record(tensors[i + 2 * LEAD], sizeof(Tensor));
    }
    const Tensor *next = i + LEAD >= 0 && i + LEAD < count ? tensors[i + LEAD] : NULL;
    if (next) {
      prefetch_record(next->storage, sizeof(Storage));
      if (next->node) {
        prefetch_node(next->node);
      }
    }
    if (i >= 0) {
      release(tensors[i]);
    }
  }
}

static void describe(const Tensor *tensor, ddp_tensor_info *info) {
  bool gained_history = view_is_stale(tensor) && tensor->base->requires_grad;
  info->dtype = dtype_name(tensor->dtype);
  info->device = device_name(tensor->device);
  info->numel = tensor->numel;
  info->ndim = tensor->ndim;
  memcpy(info->shape, tensor->shape, sizeof info->shape);
  memcpy(info->stride, tensor->stride, sizeof info->stride);
  info->requires_grad = tensor->requires_grad || gained_history;
  info->is_leaf = !tensor->node && !gained_history;
  info->is_contiguous = tensor_is_contiguous(tensor);
  info->is_parameter = tensor->is_parameter;
  info->is_sparse = tensor->sparse != NULL;
  info->has_grad = tensor->grad != NULL;
  info->id = tensor->id;
  info->version = tensor->storage->version;
  info->is_from_whole_batch = tensor->sources == FROM_WHOLE_BATCH;
  info->is_from_own_rows = tensor->sources & FROM_OWN_ROWS;
}

void ddp_tensor_describe(const ddp_tensor *tensor, ddp_tensor_info *info) {
  info->split_dim = is_split(tensor) ? tensor->split.dim + 1 : 0;
  if (is_split(tensor)) {
    Tensor whole = whole_description(tensor);
    describe(&whole, info);
  } else {
    describe(tensor, info);
  }
}

static Device usable_device(const char *name) {
  Device device = name ? device_parse(name) : DEVICE_CPU;
  backend_for(device);
  return device;
}

static Tensor *over_numbers(const double *numbers, Ints shape) {
  int64_t bytes = shape_numel(shape) * (int64_t)sizeof *numbers;
  return tensor_over(storage_borrow(DEVICE_CPU, (double *)numbers, bytes, NULL), 0, shape, DTYPE_FLOAT64);
}

ddp_status ddp_tensor_from_numbers(const double *numbers, const int64_t *shape, int ndim, const char *dtype,
                                   const char *device, ddp_tensor **result) {
  GUARD_BEGIN;
  modes.subject = "tensor";
  Tensor *source = over_numbers(numbers, (Ints){shape, ndim});
  for (int64_t i = 0; !dtype && i < source->numel; i++) {
    require_fits_default_dtype(numbers[i], "a number in data");
  }
  Tensor *tensor = tensor_empty(shape_of(source), dtype ? dtype_parse(dtype) : DTYPE_FLOAT32, DEVICE_CPU);
  run_copy(tensor, source);
  *result = retain(on_device(tensor, device ? usable_device(device) : device_default()));
  GUARD_END;
}

static void read_numbers(Tensor *tensor, double *numbers) {
  tensor_refuse_sparse(tensor);
  require_current(tensor);
  if (is_split(tensor)) {
    modes.subject = "a read";
    modes.grad_enabled = false;
    tensor = whole_of(tensor);
  }
  if (tensor->numel == 1) {
    *numbers = read_number(tensor);
  } else {
    storage_wait(tensor->storage);
    run_copy(over_numbers(numbers, shape_of(tensor)), tensor);
  }
  // LuaJIT would read a NaN's payload as a tagged pointer.
  for (int64_t i = 0; i < tensor->numel; i++) {
    numbers[i] = isnan(numbers[i]) ? NAN : numbers[i];
  }
}

ddp_status ddp_tensor_to_numbers(ddp_tensor *tensor, double *numbers) {
  GUARD_BEGIN;
  read_numbers(tensor, numbers);
  GUARD_END;
}

ddp_status ddp_memory_statistics(const char *device, ddp_memory_stats *stats) {
  GUARD_BEGIN;
  modes.subject = "memory_stats";
  *stats = allocator_statistics(usable_device(device));
  GUARD_END;
}

ddp_status ddp_memory_set_limit(const char *device, int64_t bytes) {
  GUARD_BEGIN;
  modes.subject = "set_memory_limit";
  allocator_set_limit(usable_device(device), bytes);
  GUARD_END;
}

void ddp_memory_empty_cache(void) { allocator_empty_cache(); }
bool *ddp_memory_collection_flag(void) { return allocator_collection_flag(); }
int64_t ddp_memory_collected(bool was_full, int interval) { return allocator_note_collection(was_full, interval); }
