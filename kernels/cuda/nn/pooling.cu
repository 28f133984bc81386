// Pooling. A thread writes one element, so a warp reads neighbouring channels.
#include "kernels/cuda/nn/pooling.h"

#include "kernels/cuda/long_sum.cuh"
#include "kernels/cuda/nn/images.cuh"

struct Pooling {
  Images image, pooled;
  AveragePooling average; // The passes with indices use only its window.
  void *indices;
  bool has_wide_indices;
};

DEVICE int index_at(const Pooling &pooling, int64_t offset) {
  return pooling.has_wide_indices ? ((const int32_t *)pooling.indices)[offset]
                                  : ((const uint8_t *)pooling.indices)[offset];
}

template <typename S> static __global__ void max_kernel(Pooling pooling) {
  const Window &window = pooling.average.window;
  FOR_EACH_IN_GRID(offset, pooling.pooled.count) {
    Place at = place_of(pooling.pooled, offset);
    Span rows = window_taps_inside(&window.rows, at.y, pooling.image.height);
    Span columns = window_taps_inside(&window.columns, at.x, pooling.image.width);
    bool is_empty = rows.begin >= rows.end || columns.begin >= columns.end;
    int64_t tap = is_empty ? 0 : rows.begin * window.columns.size + columns.begin;
    Arithmetic<S> best = -INFINITY;
    for (int64_t i = rows.begin; i < rows.end; i++) {
      for (int64_t j = columns.begin; j < columns.end; j++) {
        int64_t y = window_tap(&window.rows, at.y, i), x = window_tap(&window.columns, at.x, j);
        Arithmetic<S> value =
            load((const S *)pooling.image.data + offset_of(pooling.image, at.sample, y, x, at.channel));
        // NOLINTNEXTLINE(misc-redundant-expression): the test for NaN.
        if (value > best || value != value) {
          best = value;
          tap = i * window.columns.size + j;
        }
      }
    }
    store((S *)pooling.pooled.data + offset, best);
    if (pooling.has_wide_indices) {
      ((int32_t *)pooling.indices)[offset] = (int32_t)tap;
    } else {
      ((uint8_t *)pooling.indices)[offset] = (uint8_t)tap;
    }
  }
}

template <typename S> static __global__ void gather_at_indices(Pooling pooling) {
  const Window &window = pooling.average.window;
  FOR_EACH_IN_GRID(offset, pooling.pooled.count) {
    Place at = place_of(pooling.pooled, offset);
    int64_t tap = index_at(pooling, offset);
    int64_t y = window_tap(&window.rows, at.y, tap / window.columns.size);
    int64_t x = window_tap(&window.columns, at.x, tap % window.columns.size);
    Arithmetic<S> value = 0;
    if (is_inside(pooling.image, y, x)) {
      value = load((const S *)pooling.image.data + offset_of(pooling.image, at.sample, y, x, at.channel));
    }
    store((S *)pooling.pooled.data + offset, value);
  }
}

template <typename S> static __global__ void max_backward_kernel(Pooling pooling) {
  const Window &window = pooling.average.window;
  FOR_EACH_IN_GRID(offset, pooling.image.count) {
    Place at = place_of(pooling.image, offset);
    Span rows = windows_over(window.rows, at.y, pooling.pooled.height);
    Span columns = windows_over(window.columns, at.x, pooling.pooled.width);
    LongSum<Arithmetic<S>> sum;
    for (int64_t y = rows.begin; y < rows.end; y++) {
      for (int64_t x = columns.begin; x < columns.end; x++) {
        int64_t i = tap_on(window.rows, y, at.y), j = tap_on(window.columns, x, at.x);
        int64_t from = offset_of(pooling.pooled, at.sample, y, x, at.channel);
        if (i >= 0 && j >= 0 && index_at(pooling, from) == i * window.columns.size + j) {
          sum += load((const S *)pooling.pooled.data + from);
        }
      }
    }
    store((S *)pooling.image.data + offset, sum.value());
  }
}

struct Patch {
  AveragedSpan rows, columns;
  int64_t divisor;
};

DEVICE Patch patch_of(const Pooling &pooling, int64_t y, int64_t x) {
  const AveragePooling *average = &pooling.average;
  AveragedSpan rows = averaged_span(average, &average->window.rows, y, pooling.image.height, pooling.pooled.height);
  AveragedSpan columns = averaged_span(average, &average->window.columns, x, pooling.image.width, pooling.pooled.width);
  return {rows, columns, average->divisor ? average->divisor : rows.count * columns.count};
}

template <typename S> static __global__ void average_kernel(Pooling pooling) {
  typedef Arithmetic<S> T;
  FOR_EACH_IN_GRID(offset, pooling.pooled.count) {
    Place at = place_of(pooling.pooled, offset);
    Patch patch = patch_of(pooling, at.y, at.x);
    LongSum<T> sum;
    for (int64_t y = patch.rows.begin; y < patch.rows.end; y++) {
      for (int64_t x = patch.columns.begin; x < patch.columns.end; x++) {
        sum += load((const S *)pooling.image.data + offset_of(pooling.image, at.sample, y, x, at.channel));
      }
    }
    store((S *)pooling.pooled.data + offset, patch.divisor ? sum.value() / (T)patch.divisor : (T)0);
  }
}

DEVICE Span patches_over(const AveragePooling &average, const WindowAxis &axis, int64_t position, int64_t length,
                         int64_t count) {
  if (average.is_adaptive) {
    return {position * count / length, divide_up((position + 1) * count, length)};
  }
  return windows_over(axis, position, count);
}

template <typename S> static __global__ void average_backward_kernel(Pooling pooling) {
  typedef Arithmetic<S> T;
  const AveragePooling &average = pooling.average;
  FOR_EACH_IN_GRID(offset, pooling.image.count) {
    Place at = place_of(pooling.image, offset);
    Span rows = patches_over(average, average.window.rows, at.y, pooling.image.height, pooling.pooled.height);
    Span columns = patches_over(average, average.window.columns, at.x, pooling.image.width, pooling.pooled.width);
    LongSum<T> sum;
    for (int64_t y = rows.begin; y < rows.end; y++) {
      for (int64_t x = columns.begin; x < columns.end; x++) {
        T value = load((const S *)pooling.pooled.data + offset_of(pooling.pooled, at.sample, y, x, at.channel));
        sum += value / (T)patch_of(pooling, y, x).divisor;
      }
    }
    store((S *)pooling.image.data + offset, sum.value());
  }
}

enum Pass { POOL_MAX, POOL_MAX_GATHER, POOL_MAX_BACKWARD, POOL_AVERAGE, POOL_AVERAGE_BACKWARD };

template <typename S> static void launch_pass(Pass pass, const Pooling &pooling) {
  void (*const kernels[])(Pooling) = {max_kernel<S>, gather_at_indices<S>, max_backward_kernel<S>, average_kernel<S>,
                                      average_backward_kernel<S>};
  int64_t count =
      pass == POOL_MAX_BACKWARD || pass == POOL_AVERAGE_BACKWARD ? pooling.image.count : pooling.pooled.count;
  launch(kernels[pass], blocks_for(count), BLOCK_THREADS, 0, pooling);
}

static void pool(Pass pass, const Array *image, const Array *pooled, const Array *indices,
                 const AveragePooling &average) {
  Pooling pooling = {images_of(image), images_of(pooled), average, indices ? indices->data : NULL,
                     indices && indices->dtype == DTYPE_INT32};
  DISPATCH_REAL(image->dtype, launch_pass, pass, pooling);
}

void cuda_pool_max(const Array *pooled, const Array *indices, const Array *image, const Window *window) {
  pool(POOL_MAX, image, pooled, indices, {*window, false, false, 0});
}

void cuda_pool_max_gather(const Array *pooled, const Array *indices, const Array *image, const Window *window) {
  pool(POOL_MAX_GATHER, image, pooled, indices, {*window, false, false, 0});
}

void cuda_pool_max_backward(const Array *image, const Array *indices, const Array *pooled, const Window *window) {
  pool(POOL_MAX_BACKWARD, image, pooled, indices, {*window, false, false, 0});
}

void cuda_pool_average(const Array *pooled, const Array *image, const AveragePooling *average) {
  pool(POOL_AVERAGE, image, pooled, NULL, *average);
}

void cuda_pool_average_backward(const Array *image, const Array *pooled, const AveragePooling *average) {
  pool(POOL_AVERAGE_BACKWARD, image, pooled, NULL, *average);
}
