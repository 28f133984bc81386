// Runs the pooling loops on any real dtype.
#include "kernels/cpu/nn/pooling.h"
#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"

static void pool(PoolingPass pass, const Array *pooled, const Array *image, Pooling pooling) {
  bool writes_image = pass == POOL_UNPICK || pass == POOL_SPREAD;
  const Array *taps = pooling.taps;
  for (Piece piece = first_piece(image); piece.count > 0; next_piece(&piece)) {
    const Array *part = piece_of(writes_image ? image : pooled, &piece), *result = staged_output(part);
    const Array *source = staged_input(piece_of(writes_image ? pooled : image, &piece));
    pooling.pooled = writes_image ? source : result;
    pooling.image = writes_image ? result : source;
    pooling.taps = piece_of(taps, &piece);
    pool_images(pass, &pooling);
    unstage(part, result);
  }
}

static void max(const Array *pooled, const Array *taps, const Array *image, const Window *window) {
  pool(POOL_MAX, pooled, image, (Pooling){.taps = taps, .window = window});
}

static void pick(const Array *pooled, const Array *taps, const Array *image, const Window *window) {
  pool(POOL_PICK, pooled, image, (Pooling){.taps = taps, .window = window});
}

static void unpick(const Array *image, const Array *taps, const Array *pooled, const Window *window) {
  pool(POOL_UNPICK, pooled, image, (Pooling){.taps = taps, .window = window});
}

static void average(const Array *pooled, const Array *image, const AveragePooling *averaging) {
  pool(POOL_AVERAGE, pooled, image, (Pooling){.averaging = averaging});
}

static void spread(const Array *image, const Array *pooled, const AveragePooling *averaging) {
  pool(POOL_SPREAD, pooled, image, (Pooling){.averaging = averaging});
}

const PoolingKernels cpu_pooling = {
    .max = max, .max_gather = pick, .max_backward = unpick, .average = average, .average_backward = spread};
