#include "backend/cpu/upcast.h"

#include "core/allocator.h"
#include "core/object.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"

// For each thread. Three wide copies of this size fit most second-level caches.
enum { SLICE_ELEMENTS = 49152 };

// Copying the whole range of memory that the array spans keeps its strides valid, even those of 0.
static Array memory_span(const Array *array) {
  Array span = {.data = array->data, .dtype = array->dtype, .ndim = 1, .shape = {1}, .stride = {1}};
  for (int d = 0; d < array->ndim; d++) {
    span.shape[0] += (array->shape[d] - 1) * array->stride[d];
  }
  return span;
}

static void convert(const Array *destination, const Array *source) {
  Array output = memory_span(destination);
  Map map = {.formula = FORMULA_copy,
             .arithmetic = dtype_for_arithmetic(source->dtype),
             .output = &output,
             .input_count = 1,
             .inputs = {{.array = memory_span(source)}}};
  cpu_map(&map);
}

const Array *upcast_output_to(const Array *array, DType dtype) {
  if (!array || array->dtype == dtype) {
    return array;
  }
  Array *wide = pool_allocate(1, sizeof *wide);
  *wide = *array;
  wide->dtype = dtype;
  wide->data = allocator_scratch(DEVICE_CPU, memory_span(array).shape[0] * dtype_size(wide->dtype));
  return wide;
}

const Array *upcast_input_to(const Array *array, DType dtype) {
  const Array *wide = upcast_output_to(array, dtype);
  if (wide != array) {
    convert(wide, array);
  }
  return wide;
}

const Array *upcast_input(const Array *array) {
  return array ? upcast_input_to(array, dtype_for_arithmetic(array->dtype)) : NULL;
}

const Array *upcast_output(const Array *array) {
  return array ? upcast_output_to(array, dtype_for_arithmetic(array->dtype)) : NULL;
}

void downcast_output(const Array *array, const Array *wide) {
  if (wide != array) {
    convert(array, wide);
  }
}

BatchSlice first_slice(const Array *array) {
  int64_t total = array->shape[0];
  int64_t count = parallel_threads() * ceil_div(SLICE_ELEMENTS, array_numel(array) / total);
  return (BatchSlice){0, array->dtype == dtype_for_arithmetic(array->dtype) ? total : smaller(count, total), total,
                      pool_mark()};
}

void next_slice(BatchSlice *slice) {
  pool_drain(slice->pool_mark);
  slice->first += slice->count;
  slice->count = smaller(slice->count, slice->total - slice->first);
}

const Array *slice_of(const Array *array, const BatchSlice *slice) {
  if (!array || slice->count == slice->total) {
    return array;
  }
  int64_t for_each_sample = array->shape[0] / slice->total;
  Array *part = pool_allocate(1, sizeof *part);
  *part = *array;
  part->data = element_at(array->data, array->dtype, slice->first * for_each_sample * array->stride[0]);
  part->shape[0] = slice->count * for_each_sample;
  return part;
}
