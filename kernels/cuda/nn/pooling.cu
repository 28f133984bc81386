// Pooling. A thread writes a pack of N neighbouring channels, which share the work of finding their windows.
#include "kernels/cuda/nn/pooling.h"

#include "kernels/cuda/long_sum.cuh"
#include "kernels/cuda/nn/images.cuh"

enum { PACK_SIZE = 4 };

#define FOR_EACH_CHANNEL(c) _Pragma("unroll") for (int c = 0; c < N; c++)

// Windows are small, so unrolling a loop over one would only take registers.
#define FOR_EACH_IN_SPAN(i, span) _Pragma("unroll 1") for (int64_t i = (span).begin; i < (span).end; i++)

struct Pooling {
  Images image, pooled;
  AveragePooling average; // The passes with indices use only its window.
  Strides strides;
  void *indices;
  bool has_wide_indices;
};

template <typename S, int N> DEVICE Pack<S, N> &pack_at(const Images &images, int64_t offset) {
  return ((Pack<S, N> *)images.data)[offset];
}

template <typename S, int N, typename Value> DEVICE void write_pack(const Images &images, int64_t offset, Value value) {
  Pack<S, N> values;
  FOR_EACH_CHANNEL(c) { store(&values.at[c], value(c)); }
  pack_at<S, N>(images, offset) = values;
}

template <int N> DEVICE Pack<int32_t, N> read_taps(const Pooling &pooling, int64_t offset) {
  if (pooling.has_wide_indices) {
    return ((const Pack<int32_t, N> *)pooling.indices)[offset];
  }
  Pack<uint8_t, N> narrow = ((const Pack<uint8_t, N> *)pooling.indices)[offset];
  Pack<int32_t, N> taps;
  FOR_EACH_CHANNEL(c) { taps.at[c] = narrow.at[c]; }
  return taps;
}

template <int N> DEVICE void write_taps(const Pooling &pooling, int64_t offset, Pack<int32_t, N> taps) {
  if (pooling.has_wide_indices) {
    ((Pack<int32_t, N> *)pooling.indices)[offset] = taps;
    return;
  }
  Pack<uint8_t, N> narrow;
  FOR_EACH_CHANNEL(c) { narrow.at[c] = (uint8_t)taps.at[c]; }
  ((Pack<uint8_t, N> *)pooling.indices)[offset] = narrow;
}

template <typename S, int N> static __global__ void max_kernel(Pooling pooling) {
  const Window &window = pooling.average.window;
  FOR_EACH_IN_GRID(offset, pooling.pooled.count) {
    Place at = place_of(pooling.pooled, offset);
    Span rows = window_taps_inside(&window.rows, at.y, pooling.image.height);
    Span columns = window_taps_inside(&window.columns, at.x, pooling.image.width);
    bool is_empty = rows.begin >= rows.end || columns.begin >= columns.end;
    Pack<int32_t, N> taps;
    Arithmetic<S> best[N];
    FOR_EACH_CHANNEL(c) {
      taps.at[c] = is_empty ? 0 : (int32_t)(rows.begin * window.columns.size + columns.begin);
      best[c] = -INFINITY;
    }
    FOR_EACH_IN_SPAN(i, rows) FOR_EACH_IN_SPAN(j, columns) {
      int64_t y = window_tap(&window.rows, at.y, i), x = window_tap(&window.columns, at.x, j);
      Pack<S, N> values = pack_at<S, N>(pooling.image, offset_of(pooling.image, at.sample, y, x, at.channel));
      FOR_EACH_CHANNEL(c) {
        Arithmetic<S> value = load(&values.at[c]);
        // NOLINTNEXTLINE(misc-redundant-expression): the test for NaN.
        if (value > best[c] || value != value) {
          best[c] = value;
          taps.at[c] = (int32_t)(i * window.columns.size + j);
        }
      }
    }
    write_pack<S, N>(pooling.pooled, offset, [&](int c) { return best[c]; });
    write_taps(pooling, offset, taps);
  }
}

// Each channel has a pixel of its own, so there are no packs.
template <typename S> static __global__ void gather_at_indices(Pooling pooling) {
  const Window &window = pooling.average.window;
  FOR_EACH_IN_GRID(offset, pooling.pooled.count) {
    Place at = place_of(pooling.pooled, offset);
    int64_t tap = read_taps<1>(pooling, offset).at[0];
    int64_t y = window_tap(&window.rows, at.y, tap / window.columns.size);
    int64_t x = window_tap(&window.columns, at.x, tap % window.columns.size);
    Arithmetic<S> value = 0;
    if (is_inside(pooling.image, y, x)) {
      value = load((const S *)pooling.image.data + offset_of(pooling.image, at.sample, y, x, at.channel));
    }
    store((S *)pooling.pooled.data + offset, value);
  }
}

template <typename S, int N> static __global__ void max_backward_kernel(Pooling pooling) {
  const Window &window = pooling.average.window;
  FOR_EACH_IN_GRID(offset, pooling.image.count) {
    Place at = place_of(pooling.image, offset);
    Span rows = windows_over(window.rows, pooling.strides.rows, at.y, pooling.pooled.height);
    Span columns = windows_over(window.columns, pooling.strides.columns, at.x, pooling.pooled.width);
    LongSum<Arithmetic<S>> sums[N];
    FOR_EACH_IN_SPAN(y, rows) FOR_EACH_IN_SPAN(x, columns) {
      int64_t i = tap_on(window.rows, y, at.y), j = tap_on(window.columns, x, at.x);
      int32_t own_tap = i >= 0 && j >= 0 ? (int32_t)(i * window.columns.size + j) : -1;
      int64_t from = offset_of(pooling.pooled, at.sample, y, x, at.channel);
      Pack<int32_t, N> taps = read_taps<N>(pooling, from);
      Pack<S, N> grads = pack_at<S, N>(pooling.pooled, from);
      FOR_EACH_CHANNEL(c) { sums[c] += taps.at[c] == own_tap ? load(&grads.at[c]) : 0; }
    }
    write_pack<S, N>(pooling.image, offset, [&](int c) { return sums[c].value(); });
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

template <typename S, int N> static __global__ void average_kernel(Pooling pooling) {
  typedef Arithmetic<S> T;
  FOR_EACH_IN_GRID(offset, pooling.pooled.count) {
    Place at = place_of(pooling.pooled, offset);
    Patch patch = patch_of(pooling, at.y, at.x);
    LongSum<T> sums[N];
    for (int64_t y = patch.rows.begin; y < patch.rows.end; y++) {
#pragma unroll 4
      for (int64_t x = patch.columns.begin; x < patch.columns.end; x++) {
        Pack<S, N> values = pack_at<S, N>(pooling.image, offset_of(pooling.image, at.sample, y, x, at.channel));
        FOR_EACH_CHANNEL(c) { sums[c] += load(&values.at[c]); }
      }
    }
    write_pack<S, N>(pooling.pooled, offset,
                     [&](int c) { return patch.divisor ? sums[c].value() / (T)patch.divisor : (T)0; });
  }
}

DEVICE Span patches_over(const AveragePooling &average, const WindowAxis &axis, const Divisor &stride, int64_t position,
                         const Divisor &length, int64_t count) {
  if (average.is_adaptive) {
    return {divide(position * count, length), divide((position + 1) * count + length.size - 1, length)};
  }
  return windows_over(axis, stride, position, count);
}

template <typename S, int N> static __global__ void average_backward_kernel(Pooling pooling) {
  typedef Arithmetic<S> T;
  const AveragePooling &average = pooling.average;
  const Images &image = pooling.image, &pooled = pooling.pooled;
  FOR_EACH_IN_GRID(offset, image.count) {
    Place at = place_of(image, offset);
    Span rows = patches_over(average, average.window.rows, pooling.strides.rows, at.y, image.by_height, pooled.height);
    Span columns =
        patches_over(average, average.window.columns, pooling.strides.columns, at.x, image.by_width, pooled.width);
    LongSum<T> sums[N];
    FOR_EACH_IN_SPAN(y, rows) FOR_EACH_IN_SPAN(x, columns) {
      Pack<S, N> grads = pack_at<S, N>(pooled, offset_of(pooled, at.sample, y, x, at.channel));
      T divisor = (T)patch_of(pooling, y, x).divisor;
      FOR_EACH_CHANNEL(c) { sums[c] += load(&grads.at[c]) / divisor; }
    }
    write_pack<S, N>(image, offset, [&](int c) { return sums[c].value(); });
  }
}

enum Pass { POOL_MAX, POOL_MAX_GATHER, POOL_MAX_BACKWARD, POOL_AVERAGE, POOL_AVERAGE_BACKWARD };

template <typename S, int N>
static void launch_packs(Pass pass, const Array *image, const Array *pooled, const Array *indices,
                         const AveragePooling &average) {
  void (*const kernels[])(Pooling) = {max_kernel<S, N>, gather_at_indices<S>, max_backward_kernel<S, N>,
                                      average_kernel<S, N>, average_backward_kernel<S, N>};
  Pooling pooling = {
      images_of(image, N),        images_of(pooled, N),           average,
      strides_of(average.window), indices ? indices->data : NULL, indices && indices->dtype == DTYPE_INT32};
  int64_t count =
      pass == POOL_MAX_BACKWARD || pass == POOL_AVERAGE_BACKWARD ? pooling.image.count : pooling.pooled.count;
  launch(kernels[pass], blocks_for(count), BLOCK_THREADS, 0, pooling);
}

// float64 is for checking, and is not packed.
template <typename S>
static void launch_pass(Pass pass, const Array *image, const Array *pooled, const Array *indices,
                        const AveragePooling &average) {
  constexpr int SIZE = sizeof(S) < sizeof(double) ? PACK_SIZE : 1;
  auto fits = [](const Array *array) { return !array || is_aligned(array->data, SIZE * dtype_size(array->dtype)); };
  bool packs = pass != POOL_MAX_GATHER && image->shape[1] % SIZE == 0 && fits(image) && fits(pooled) && fits(indices);
  (packs ? launch_packs<S, SIZE> : launch_packs<S, 1>)(pass, image, pooled, indices, average);
}

static void pool(Pass pass, const Array *image, const Array *pooled, const Array *indices,
                 const AveragePooling &average) {
  DISPATCH_REAL(image->dtype, launch_pass, pass, image, pooled, indices, average);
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
