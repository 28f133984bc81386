#include "backend/cpu/upcast.h"

#include "backend/devices.h"
#include "core/allocator.h"
#include "core/object.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

// For each thread. Three stand-ins of this size fit most second-level caches.
enum { PIECE_ELEMENTS = 49152 };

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
  backend_for(DEVICE_CPU)->map(&map);
}

const Array *staged_output(const Array *array) {
  if (!array || array->dtype == dtype_for_arithmetic(array->dtype)) {
    return array;
  }
  Array *staged = pool_allocate(1, sizeof *staged);
  *staged = *array;
  staged->dtype = dtype_for_arithmetic(array->dtype);
  staged->data = allocator_scratch(DEVICE_CPU, memory_span(array).shape[0] * dtype_size(staged->dtype));
  return staged;
}

const Array *staged_input(const Array *array) {
  const Array *staged = staged_output(array);
  if (staged != array) {
    convert(staged, array);
  }
  return staged;
}

void unstage(const Array *array, const Array *staged) {
  if (staged != array) {
    convert(array, staged);
  }
}

Piece first_piece(const Array *array) {
  int64_t total = array->shape[0];
  int64_t count = parallel_threads() * pieces_of(PIECE_ELEMENTS, array_numel(array) / total);
  return (Piece){0, array->dtype == dtype_for_arithmetic(array->dtype) ? total : smaller(count, total), total,
                 pool_mark()};
}

void next_piece(Piece *piece) {
  pool_drain(piece->pool_mark);
  piece->first += piece->count;
  piece->count = smaller(piece->count, piece->total - piece->first);
}

const Array *piece_of(const Array *array, const Piece *piece) {
  if (!array || piece->count == piece->total) {
    return array;
  }
  int64_t for_each_sample = array->shape[0] / piece->total;
  Array *part = pool_allocate(1, sizeof *part);
  *part = *array;
  part->data = element_at(array->data, array->dtype, piece->first * for_each_sample * array->stride[0]);
  part->shape[0] = piece->count * for_each_sample;
  return part;
}
