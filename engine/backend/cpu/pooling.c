// Runs the pooling loops on any real dtype.
#include "kernels/cpu/nn/pooling.h"
#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"

static void pool(PoolingPass pass, const Array *pooled, const Array *image, Pooling pooling) {
  bool writes_image = pass == POOL_MAX_BACKWARD || pass == POOL_AVERAGE_BACKWARD;
  const Array *indices = pooling.indices;
  for (BatchSlice slice = first_slice(image); slice.count > 0; next_slice(&slice)) {
    const Array *part = slice_of(writes_image ? image : pooled, &slice), *result = upcast_output(part);
    const Array *source = upcast_input(slice_of(writes_image ? pooled : image, &slice));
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
