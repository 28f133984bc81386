#include "dispatch/kernel_calls.h"

#include <math.h>
#include <string.h>

#include "core/deferral.h"
#include "core/file_mapping.h"
#include "dispatch/fusion.h"

static int category(DType dtype) { return dtype_is_real(dtype) ? 2 : dtype != DTYPE_BOOL; }

DType promoted_dtype(Tensors tensors) {
  // Tensors with dimensions, then scalars, then plain numbers.
  int found[3] = {-1, -1, -1};
  for (int i = 0; i < tensors.count; i++) {
    const Tensor *tensor = tensors.at[i];
    int *group = &found[tensor->is_number ? 2 : tensor->ndim == 0];
    DType dtype = tensor->is_number && dtype_is_real(tensor->dtype) ? DTYPE_FLOAT32 : tensor->dtype;
    *group = (int)(*group < 0 ? dtype : dtype_promote((DType)*group, dtype));
  }
  int result = -1;
  for (int group = 0; group < 3; group++) {
    if (found[group] >= 0 && (result < 0 || category((DType)found[group]) > category((DType)result))) {
      result = found[group];
    }
  }
  return (DType)result;
}

Ints broadcast_shape(Tensors tensors, int64_t *shape) {
  int ndim = 0;
  for (int i = 0; i < tensors.count; i++) {
    ndim = tensors.at[i]->ndim > ndim ? tensors.at[i]->ndim : ndim;
  }
  for (int d = 0; d < ndim; d++) {
    const Tensor *deciding = NULL;
    shape[d] = 1;
    for (int i = 0; i < tensors.count; i++) {
      const Tensor *tensor = tensors.at[i];
      int own = d - (ndim - tensor->ndim);
      if (own >= 0 && tensor->shape[own] != 1) {
        REQUIRE(!deciding || tensor->shape[own] == shape[d], "shapes %s and %s cannot be broadcast together",
                ints_text(shape_of(deciding)), ints_text(shape_of(tensor)));
        shape[d] = tensor->shape[own];
        deciding = tensor;
      }
    }
  }
  return (Ints){shape, ndim};
}

static void broadcast_array(Array *array, const Tensor *tensor, Ints shape) {
  tensor_refuse_sparse(tensor);
  int added = shape.count - tensor->ndim;
  bool fits = added >= 0;
  *array = tensor->array; // Quicker than to clear it.
  array->ndim = shape.count;
  for (int d = 0; d < shape.count && fits; d++) {
    int64_t size = d < added ? 1 : tensor->shape[d - added];
    fits = size == shape.at[d] || size == 1;
    array->shape[d] = shape.at[d];
    array->stride[d] = size == 1 ? 0 : tensor->stride[d - added];
  }
  REQUIRE(fits, "shape %s cannot be broadcast to %s", ints_text(shape_of(tensor)), ints_text(shape));
}

Tensor *broadcast_window(const Tensor *tensor, Ints shape) {
  shape_numel(shape);
  Array array;
  broadcast_array(&array, tensor, shape);
  return tensor_window(tensor, shape, (Ints){array.stride, shape.count}, 0);
}

static void read_constant(MapInput *input, Tensor *scalar) {
  input->array.data = NULL;
  if (scalar->dtype == DTYPE_INT64) {
    input->integer = *(const int64_t *)scalar->data;
    input->number = (double)input->integer;
  } else {
    input->number = read_number(scalar);
    input->integer = input->number > -0x1p63 && input->number < 0x1p63 ? (int64_t)input->number : 0;
  }
}

static bool overlaps_partly(const Tensor *output, const Tensor *input) {
  return output->storage == input->storage && !(output->data == input->data && tensor_same_layout(output, input));
}

// Returns the tensor, or NULL if it has become a constant.
static Tensor *describe_input(MapInput *described, Tensor *input, const Tensor *output) {
  broadcast_array(&described->array, input, shape_of(output));
  if (input->is_number || (input->device != output->device && input->ndim == 0)) {
    read_constant(described, input);
    return NULL;
  }
  REQUIRE(input->device == output->device, "expected every tensor on %s, but one is on %s; move it with :to(device)",
          device_name(output->device), device_name(input->device));
  return input;
}

static bool can_defer(Formula formula, DType arithmetic, Tensors inputs, DType dtype) {
  bool can =
      (dtype_is_real(dtype) || dtype == DTYPE_BOOL) && fusion_arithmetic(formula, arithmetic, inputs) != DTYPE_INT64;
  for (int i = 0; i < inputs.count; i++) {
    can &= can_be_source(inputs.at[i]->storage);
  }
  return can;
}

static void defer_map(Formula formula, DType arithmetic, Tensor *output, Tensors inputs) {
  Tensor *arrays[MAP_MAX_INPUTS];
  Map map = {formula, fusion_arithmetic(formula, arithmetic, inputs), &output->array, .input_count = inputs.count};
  for (int i = 0; i < inputs.count; i++) {
    arrays[i] = describe_input(&map.inputs[i], inputs.at[i], output);
  }
  fusion_defer_map(&map, output, arrays);
}

void run_map(Formula formula, DType arithmetic, Tensor *output, Tensors inputs) {
  tensor_refuse_sparse(output);
  if (storage_lacks_memory(output->storage) && fusion_can_redefine(output, inputs) &&
      can_defer(formula, arithmetic, inputs, output->dtype)) {
    defer_map(formula, arithmetic, output, inputs);
    return;
  }
  storage_fill_readers(output->storage);
  Map map;
  map.formula = formula;
  map.arithmetic = arithmetic;
  map.output = &output->array;
  map.input_count = inputs.count;
  Tensor *arrays[MAP_MAX_INPUTS];
  bool is_fused = false;
  for (int i = 0; i < inputs.count; i++) {
    Tensor *input = inputs.at[i];
    if (storage_lacks_memory(input->storage) && fusion_for(output->device, output->numel) &&
        fusion_arithmetic(formula, arithmetic, inputs) != DTYPE_INT64) {
      is_fused = true;
    } else {
      storage_fill(input->storage);
    }
    if (overlaps_partly(output, input)) {
      input = tensor_empty_like(input, input->dtype);
      run_copy(input, inputs.at[i]);
    }
    arrays[i] = describe_input(&map.inputs[i], input, output);
  }
  if (is_fused) {
    map.arithmetic = fusion_arithmetic(formula, arithmetic, inputs);
    fusion_run_map(&map, output, arrays);
  } else if (output->numel) {
    backend_for(output->device)->map(&map);
  }
}

Tensor *map_result(Formula formula, DType arithmetic, Tensors inputs, Ints shape, DType dtype, Device device,
                   const Tensor *model) {
  if (!fusion_for(device, shape_numel(shape)) || !can_defer(formula, arithmetic, inputs, dtype)) {
    Tensor *result = model ? tensor_empty_ordered(shape, dtype, device, model) : tensor_empty(shape, dtype, device);
    run_map(formula, arithmetic, result, inputs);
    return result;
  }
  Tensor *result = tensor_without_memory(shape, dtype, device, model);
  defer_map(formula, arithmetic, result, inputs);
  return result;
}

// The narrowest arithmetic type that holds every value of `source` on its way to `destination`.
static DType arithmetic_for_copy(DType destination, DType source) {
  if (!dtype_is_real(source) && dtype_is_real(destination)) {
    return source <= DTYPE_UINT8 ? dtype_for_arithmetic(destination) : DTYPE_FLOAT64;
  }
  return dtype_for_arithmetic(source);
}

// Only dense memory of one dtype and layout crosses between devices; each side converts on its own.
static void transfer(Tensor *destination, Tensor *source) {
  tensor_refuse_sparse(source);
  storage_fill(source->storage);
  storage_fill_readers(destination->storage);
  if (source->device != DEVICE_CPU && destination->device != DEVICE_CPU) {
    source = on_device(source, DEVICE_CPU);
  }
  if (!tensor_is_dense(source)) {
    source = as_contiguous(source);
  }
  bool is_direct = destination->dtype == source->dtype && tensor_same_layout(destination, source);
  Tensor *landing =
      is_direct ? destination : tensor_empty_ordered(shape_of(source), source->dtype, destination->device, source);
  int64_t bytes = source->numel * dtype_size(source->dtype);
  if (bytes && source->device == DEVICE_CPU) {
    backend_for(landing->device)->upload(landing->data, source->data, bytes);
  } else if (bytes) {
    backend_for(source->device)->download(landing->data, source->data, bytes);
  }
  if (!is_direct) {
    run_copy(destination, landing);
  }
}

static void copy_at_once(Tensor *destination, Tensor *source) {
  if (source->device == destination->device || (source->device == DEVICE_CPU && source->ndim == 0)) {
    run_map(FORMULA_copy, arithmetic_for_copy(destination->dtype, source->dtype), destination, TENSORS(source));
  } else {
    transfer(destination, source);
  }
}

static Tensor *part_of(const Tensor *tensor, int dim, int64_t start, int64_t end) {
  int64_t shape[MAX_DIMS];
  memcpy(shape, tensor->shape, sizeof shape);
  shape[dim] = end - start;
  return tensor_window(tensor, (Ints){shape, tensor->ndim}, strides_of(tensor), start * tensor->stride[dim]);
}

// It halves the source until a part is a short stretch of the file, so that little of that is ever resident.
static void copy_from_file(Tensor *destination, Tensor *source) {
  enum { PIECE_BYTES = 1 << 22 };
  if (tensor_span_bytes(source) <= PIECE_BYTES || !ints_equal(shape_of(destination), shape_of(source)) ||
      destination->storage == source->storage || destination->sparse) {
    storage_wait(source->storage);
    copy_at_once(destination, source);
    tensor_drop_mapped_pages(source);
    return;
  }
  int outer = -1;
  for (int dim = 0; dim < source->ndim; dim++) {
    outer = source->shape[dim] > 1 && (outer < 0 || source->stride[dim] > source->stride[outer]) ? dim : outer;
  }
  int64_t ends[] = {0, source->shape[outer] / 2, source->shape[outer]};
  size_t mark = pool_mark();
  for (int half = 0; half < 2; half++) {
    copy_from_file(part_of(destination, outer, ends[half], ends[half + 1]),
                   part_of(source, outer, ends[half], ends[half + 1]));
    pool_drain(mark);
  }
}

void run_copy(Tensor *destination, Tensor *source) {
  if (source->storage->owner && storage_is_mapped(source->storage)) {
    copy_from_file(destination, source);
  } else {
    copy_at_once(destination, source);
  }
}

Tensor *converted_copy(Tensor *source, DType dtype) {
  // A plain copy is made to be apart from its source, and a file's tensor is copied in pieces.
  if (!can_be_source(source->storage) || (dtype == source->dtype && !storage_lacks_memory(source->storage))) {
    Tensor *copy = tensor_empty_like(source, dtype);
    run_copy(copy, source);
    return copy;
  }
  return map_result(FORMULA_copy, arithmetic_for_copy(dtype, source->dtype), TENSORS(source), shape_of(source), dtype,
                    source->device, source);
}

void run_fill(Tensor *destination, double value) {
  tensor_refuse_sparse(destination);
  storage_fill_readers(destination->storage);
  Map map = {FORMULA_copy, dtype_for_arithmetic(destination->dtype), &destination->array, 1, {{.number = value}}};
  map.inputs[0].integer = value > -0x1p63 && value < 0x1p63 ? (int64_t)value : 0;
  if (destination->numel) {
    backend_for(destination->device)->map(&map);
  }
}

Tensor *new_zeros(Ints shape, DType dtype, Device device) {
  Tensor *zeros = tensor_empty(shape, dtype, device);
  run_fill(zeros, 0);
  return zeros;
}

static Tensor *copied_into(Tensor *destination, Tensor *source) {
  run_copy(destination, source);
  return destination;
}

Tensor *as_contiguous(Tensor *tensor) {
  if (!tensor || tensor_is_contiguous(tensor)) {
    return tensor;
  }
  return copied_into(tensor_empty(shape_of(tensor), tensor->dtype, tensor->device), tensor);
}

Tensor *as_channels_last(Tensor *tensor) {
  if (!tensor || tensor_is_channels_last(tensor)) {
    return tensor;
  }
  return copied_into(tensor_empty_channels_last(shape_of(tensor), tensor->dtype, tensor->device), tensor);
}

Tensor *as_dtype(Tensor *tensor, DType dtype) {
  return !tensor || tensor->dtype == dtype ? tensor : copied_into(tensor_empty_like(tensor, dtype), tensor);
}

Tensor *on_device(Tensor *tensor, Device device) {
  if (!tensor || tensor->device == device) {
    return tensor;
  }
  backend_for(device);
  return copied_into(tensor_empty_ordered(shape_of(tensor), tensor->dtype, device, tensor), tensor);
}

double read_number(Tensor *tensor) {
  storage_wait(tensor->storage);
  Tensor *host = on_device(tensor, DEVICE_CPU);
  switch (host->dtype) {
  case DTYPE_BOOL:
    return *(const uint8_t *)host->data;
  case DTYPE_INT64:
    return (double)*(const int64_t *)host->data;
  case DTYPE_FLOAT32:
    return *(const float *)host->data;
  default:
    return *(const double *)as_dtype(host, DTYPE_FLOAT64)->data;
  }
}
