// Runs the pooling loops on any real dtype.
#include "kernels/cpu/nn/pooling.h"
#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"
#include "kernels/cpu/tile.h"

static int64_t overlap_along(const WindowAxis *axis, int64_t windows) {
  return smaller(windows, ceil_div(window_extent(axis), axis->stride));
}

// About how many windows cover one pixel, at most.
static int64_t overlap(PoolingPass pass, const Pooling *pooling, const Array *pooled, const Array *image) {
  if (pass == POOL_AVERAGE_BACKWARD && pooling->average->is_adaptive) {
    return ceil_div(pooled->shape[2], image->shape[2]) * ceil_div(pooled->shape[3], image->shape[3]);
  }
  const Window *window = pass == POOL_AVERAGE_BACKWARD ? &pooling->average->window : pooling->window;
  return overlap_along(&window->rows, pooled->shape[2]) * overlap_along(&window->columns, pooled->shape[3]);
}

static void pool(PoolingPass pass, const Array *pooled, const Array *image, Pooling pooling) {
  bool writes_image = pass == POOL_MAX_BACKWARD || pass == POOL_AVERAGE_BACKWARD;
  const Array *indices = pooling.indices;
  DType dtype = dtype_for_sums(image->dtype, writes_image ? overlap(pass, &pooling, pooled, image) : 1);
  if (image->dtype == DTYPE_BFLOAT16 && !pooling.average && dtype == DTYPE_FLOAT32 &&
      image->shape[1] <= MOST_BFLOAT16_CHANNELS) {
    pooling.pooled = pooled;
    pooling.image = image;
    pool_images(pass, &pooling);
    return;
  }
  for (BatchSlice slice = first_slice(image); slice.count > 0; next_slice(&slice)) {
    const Array *part = slice_of(writes_image ? image : pooled, &slice), *result = upcast_output_to(part, dtype);
    const Array *source = upcast_input_to(slice_of(writes_image ? pooled : image, &slice), dtype);
    pooling.pooled = writes_image ? source : result;
    pooling.image = writes_image ? result : source;
    pooling.indices = slice_of(indices, &slice);
    pool_images(pass, &pooling);
    downcast_output(part, result);
  }
}

static void max(const Array *pooled, const Array *indices, const Array *image, const Window *window) {
  pool(POOL_MAX, pooled, image, (Pooling){.indices = indices, .window = window});
}

static void max_gather(const Array *pooled, const Array *indices, const Array *image, const Window *window) {
  pool(POOL_MAX_GATHER, pooled, image, (Pooling){.indices = indices, .window = window});
}

static void max_backward(const Array *image, const Array *indices, const Array *pooled, const Window *window) {
  pool(POOL_MAX_BACKWARD, pooled, image, (Pooling){.indices = indices, .window = window});
}

static void average(const Array *pooled, const Array *image, const AveragePooling *average) {
  pool(POOL_AVERAGE, pooled, image, (Pooling){.average = average});
}

static void average_backward(const Array *image, const Array *pooled, const AveragePooling *average) {
  pool(POOL_AVERAGE_BACKWARD, pooled, image, (Pooling){.average = average});
}

const PoolingKernels cpu_pooling = {.max = max,
                                    .max_gather = max_gather,
                                    .max_backward = max_backward,
                                    .average = average,
                                    .average_backward = average_backward};
