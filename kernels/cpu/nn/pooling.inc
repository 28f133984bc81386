// The loops of pooling.c, for the types of for_activations.inc. The image is of type S, except that
// POOL_MAX_BACKWARD adds to values of type T.

// Unlike memcpy, it moves vectors as wide as those that use the values.
ALWAYS_INLINE void TYPED(copy_lanes)(T *to, const T *from, int lanes) {
#pragma omp simd
  for (int lane = 0; lane < lanes; lane++) {
    to[lane] = from[lane];
  }
}

// Returns stored values as T: where they lie, or in `buffer`.
ALWAYS_INLINE const T *TYPED(load_lanes)(T *buffer, const S *from, int lanes) {
#ifdef STORES_BFLOAT16
  widen_lanes(buffer, from, lanes);
  return buffer;
#else
  (void)buffer, (void)lanes;
  return from;
#endif
}

// For values that S holds exactly.
ALWAYS_INLINE void TYPED(store_lanes)(S *to, const T *from, int lanes) {
#ifdef STORES_BFLOAT16
  narrow_lanes(to, from, lanes);
#else
  TYPED(copy_lanes)(to, from, lanes);
#endif
}

// Pooling.affine for some channels.
typedef struct TYPED(Lanes) {
  T center[LANES], scale[LANES], offset[LANES];
} TYPED(Lanes);

ALWAYS_INLINE void TYPED(load_terms)(TYPED(Lanes) * terms, const Visit *visit, int64_t channel, int lanes) {
  if (visit->is_affine) {
    TYPED(copy_lanes)(terms->center, (const T *)visit->center + channel, lanes);
    TYPED(copy_lanes)(terms->scale, (const T *)visit->scale + channel, lanes);
    TYPED(copy_lanes)(terms->offset, (const T *)visit->offset + channel, lanes);
  }
}

ALWAYS_INLINE T TYPED(affine_value)(const TYPED(Lanes) * terms, int lane, T input) {
  return (input - terms->center[lane]) * terms->scale[lane] + terms->offset[lane];
}

ALWAYS_INLINE void TYPED(max_lanes)(const Visit *visit, S *pooled, const S *image, int64_t channel, int lanes) {
  TYPED(Lanes) terms;
  TYPED(load_terms)(&terms, visit, channel, lanes);
  image = visit->is_affine ? visit->input : image;
  T best[LANES], buffer[LANES], least = visit->has_relu ? 0 : -INFINITY;
  int32_t indices[LANES];
  bool is_empty = visit->rows.begin >= visit->rows.end || visit->columns.begin >= visit->columns.end;
  int32_t first = is_empty ? 0 : (int32_t)(visit->rows.begin * visit->taps_in_row + visit->columns.begin);
#pragma omp simd
  for (int lane = 0; lane < lanes; lane++) {
    best[lane] = -INFINITY;
    indices[lane] = first;
  }
  for (int64_t i = visit->rows.begin; i < visit->rows.end; i++) {
    for (int64_t j = visit->columns.begin; j < visit->columns.end; j++) {
      const S *stored = image + (visit->image + i * visit->row_step + j * visit->column_step + channel);
      const T *values = TYPED(load_lanes)(buffer, stored, lanes);
      int32_t tap = (int32_t)(i * visit->taps_in_row + j);
      prefetch_ahead(stored);
#pragma omp simd
      for (int lane = 0; lane < lanes; lane++) {
        T value = values[lane], old = best[lane];
        if (visit->is_affine) {
          value = ROUND(TYPED(affine_value)(&terms, lane, value));
          value = value < least ? least : value;
        }
        int32_t old_index = indices[lane], wins = -(int32_t)((value > old) | (value != value));
        best[lane] = wins ? value : old;
        indices[lane] = (tap & wins) | (old_index & ~wins);
      }
    }
  }
  TYPED(store_lanes)(pooled + visit->pooled + channel, best, lanes);
  store_indices(visit, channel, indices, lanes);
}

ALWAYS_INLINE void TYPED(gather_or_scatter)(const Visit *visit, S *pooled, void *image, int64_t channel, int lanes,
                                            int repeated, PoolingPass pass) {
  bool to_image = pass != POOL_MAX_GATHER, is_affine = visit->is_affine;
  TYPED(Lanes) terms;
  TYPED(load_terms)(&terms, visit, channel, lanes);
  T held[LANES] = {0}, buffer[LANES], results[LANES];
  int32_t indices[LANES];
  load_indices(visit, channel, indices, lanes);
  if (lanes == FEW_LANES) {
    // Writing a lane twice does no harm, but adding to it would.
    int skipped = pass == POOL_MAX_BACKWARD ? repeated : 0;
#pragma omp simd
    for (int lane = 0; lane < lanes; lane++) {
      indices[lane] |= -(int32_t)(lane < skipped);
    }
  }
  if (to_image) {
    TYPED(copy_lanes)(held, TYPED(load_lanes)(buffer, pooled + visit->pooled + channel, lanes), lanes);
  }
  for (int64_t i = visit->rows.begin; i < visit->rows.end; i++) {
    for (int64_t j = visit->columns.begin; j < visit->columns.end; j++) {
      int64_t place = visit->image + i * visit->row_step + j * visit->column_step + channel;
      const T *gate = is_affine ? TYPED(load_lanes)(buffer, (const S *)visit->input + place, lanes) : NULL;
      if (is_affine) {
        prefetch_ahead((const S *)visit->input + place);
      }
      int32_t tap = (int32_t)(i * visit->taps_in_row + j);
      // NOLINTNEXTLINE(misc-redundant-expression): S is also T.
      bool narrows = pass == POOL_MAX_BACKWARD_DISJOINT && sizeof(S) < sizeof(T);
      T *to = narrows ? results : to_image ? (T *)image + place : held;
      const T *from = to_image ? held : TYPED(load_lanes)(buffer, (const S *)image + place, lanes);
#pragma omp simd
      for (int lane = 0; lane < lanes; lane++) {
        T value = from[lane], selected = indices[lane] == tap ? value : 0;
        if (is_affine) {
          selected = TYPED(affine_value)(&terms, lane, gate[lane]) <= 0 ? 0 : selected;
        }
        to[lane] = pass == POOL_MAX_BACKWARD_DISJOINT ? selected : to[lane] + selected;
      }
      if (narrows) {
        TYPED(store_lanes)((S *)image + place, results, lanes);
      }
    }
  }
  if (!to_image) {
    TYPED(store_lanes)(pooled + visit->pooled + channel, held, lanes);
  }
}

ALWAYS_INLINE void TYPED(visit_window)(PoolingPass pass, const Visit *visit, S *pooled, void *image, Span channels,
                                       int lanes) {
  for (int64_t channel = channels.begin; channel < channels.end; channel += lanes) {
    // The last few channels step back to fill their vector.
    int repeated = lanes == FEW_LANES && channel + lanes > channels.end ? (int)(channel + lanes - channels.end) : 0;
    if (pass == POOL_MAX) {
      TYPED(max_lanes)(visit, pooled, image, channel - repeated, lanes);
    } else {
      TYPED(gather_or_scatter)(visit, pooled, image, channel - repeated, lanes, repeated, pass);
    }
  }
}

// Visits `count` windows whose `width` columns all count, and whose indices are narrow. Knowing that,
// the compiler unrolls loops whose upkeep would cost more than their work.
ALWAYS_INLINE void TYPED(visit_inner_windows)(PoolingPass pass, Visit visit, S *pooled, void *image, int64_t count,
                                              int64_t pixel, int64_t stride, Span channels, int width) {
  visit.columns = (Span){0, width};
  visit.taps_in_row = width;
  visit.has_wide_indices = false;
  for (int64_t x = 0; x < count; x++, visit.pooled += pixel, visit.image += stride * pixel) {
    TYPED(visit_window)(pass, &visit, pooled, image, channels, LANES);
  }
}

// Visits the windows `xs` of a row, of which only the image's `columns` count, for `channels` in steps of `lanes`.
ALWAYS_INLINE void TYPED(visit_channels)(PoolingPass pass, const Pooling *pooling, Visit visit, void *image, Span xs,
                                         Span columns, Span channels, int lanes) {
  S *pooled = pooling->pooled->data;
  WindowAxis axis = pooling->window->columns;
  axis.padding += columns.begin;
  int64_t pixel = pooling->image->shape[1];
  int64_t length = columns.end - columns.begin, room = length + axis.padding - window_extent(&axis);
  // NOLINTNEXTLINE(misc-redundant-expression): T is also double, whose speed is not worth the code.
  bool unrolls = sizeof(T) == sizeof(float) && lanes == LANES && pass != POOL_MAX_GATHER && !visit.has_wide_indices &&
                 (axis.size == 2 || axis.size == 3);
  int64_t inner_end = unrolls && room >= 0 ? smaller(quotient(room, axis.stride) + 1, xs.end) : 0;
  for (int64_t x = xs.begin; x < xs.end;) {
    Visit here = visit;
    here.pooled += x * pixel;
    here.image += x * axis.stride * pixel;
    if (!unrolls || x >= inner_end || window_tap(&axis, x, 0) < 0) {
      here.columns = window_taps_inside(&axis, x++, length);
      TYPED(visit_window)(pass, &here, pooled, image, channels, lanes);
      continue;
    }
    if (axis.size == 2) {
      TYPED(visit_inner_windows)(pass, here, pooled, image, inner_end - x, pixel, axis.stride, channels, 2);
    } else {
      TYPED(visit_inner_windows)(pass, here, pooled, image, inner_end - x, pixel, axis.stride, channels, 3);
    }
    x = inner_end;
  }
}

// The channels that fill no wide vector. One copy serves all passes, which spares the compiler.
VECTORISED __attribute__((noinline)) static void TYPED(visit_rest)(PoolingPass pass, const Pooling *pooling,
                                                                   Visit visit, void *image, Span xs, Span columns) {
  int64_t all = pooling->image->shape[1];
  if (all >= FEW_LANES) {
    TYPED(visit_channels)(pass, pooling, visit, image, xs, columns, (Span){all / LANES * LANES, all}, FEW_LANES);
  } else {
    TYPED(visit_channels)(pass, pooling, visit, image, xs, columns, (Span){0, all}, 1);
  }
}

ALWAYS_INLINE void TYPED(visit_windows)(PoolingPass pass, const Pooling *pooling, Visit visit, void *image, Span xs,
                                        Span columns) {
  int64_t all = pooling->image->shape[1], wide = all / LANES * LANES;
  if (wide > 0) {
    TYPED(visit_channels)(pass, pooling, visit, image, xs, columns, (Span){0, wide}, LANES);
  }
  if (all > wide) {
    TYPED(visit_rest)(pass, pooling, visit, image, xs, columns);
  }
}

ALWAYS_INLINE void TYPED(visit_rows)(PoolingPass pass, const Pooling *pooling, int64_t begin, int64_t end,
                                     bool is_affine) {
  const int64_t *pooled = pooling->pooled->shape;
  for (int64_t line = begin; line < end; line++) {
    int64_t sample = quotient(line, pooled[2]);
    Visit visit = visit_row(pooling, sample, line - sample * pooled[2], is_affine);
    Span xs = {0, pooled[3]}, columns = {0, pooling->image->shape[3]};
    TYPED(visit_windows)(pass, pooling, visit, pooling->image->data, xs, columns);
  }
}

VECTORISED static void TYPED(max_rows)(void *context, int64_t begin, int64_t end) {
  const Pooling *pooling = context;
  if (pooling->affine) {
    TYPED(visit_rows)(POOL_MAX, pooling, begin, end, true);
  } else {
    TYPED(visit_rows)(POOL_MAX, pooling, begin, end, false);
  }
}

VECTORISED static void TYPED(max_gather_rows)(void *context, int64_t begin, int64_t end) {
  TYPED(visit_rows)(POOL_MAX_GATHER, context, begin, end, false);
}

// Writes some `columns` of one row of an image to `pixels`.
ALWAYS_INLINE void TYPED(max_backward_row)(PoolingPass pass, const Pooling *pooling, void *pixels, int64_t sample,
                                           int64_t row, Span columns, bool is_affine) {
  const Window *window = pooling->window;
  const int64_t *shape = pooling->image->shape, *pooled = pooling->pooled->shape;
  if (pass == POOL_MAX_BACKWARD) {
    memset(pixels, 0, (columns.end - columns.begin) * pooled[1] * sizeof(T));
  }
  Span ys = windows_over(&window->rows, (Span){row, row + 1}, pooled[2]);
  Span xs = windows_over(&window->columns, columns, pooled[3]);
  for (int64_t y = ys.begin; y < ys.end; y++) {
    int64_t reach = row - window_tap(&window->rows, y, 0);
    int64_t tap = window->rows.dilation > 1 ? quotient(reach, window->rows.dilation) : reach;
    if (window_tap(&window->rows, y, tap) == row) {
      Visit visit = visit_row(pooling, sample, y, is_affine);
      if (is_affine) {
        visit.input = (const S *)visit.input + ((sample * shape[2] + row) * shape[3] + columns.begin) * shape[1];
      }
      visit.rows = (Span){tap, tap + 1};
      visit.row_step = 0;
      visit.image = -(window->columns.padding + columns.begin) * pooled[1];
      TYPED(visit_windows)(pass, pooling, visit, pixels, xs, columns);
    }
  }
}

VECTORISED static void TYPED(max_pool_backward_pixels)(const Pooling *pooling, S *pixels, int64_t first,
                                                       int64_t count) {
  const int64_t *shape = pooling->image->shape, *pooled = pooling->pooled->shape;
  bool tiles = tiles_exactly(&pooling->window->rows, pooled[2], shape[2]) &&
               tiles_exactly(&pooling->window->columns, pooled[3], shape[3]);
  for (int64_t line = quotient(first, shape[3]); count > 0;) {
    int64_t sample = quotient(line, shape[2]), column = first - line * shape[3];
    int64_t length = smaller(count, shape[3] - column), row = line - sample * shape[2];
#ifdef STORES_BFLOAT16
    _Alignas(64) T sums[MOST_BFLOAT16_CHANNELS];
    length = tiles ? length : smaller(length, MOST_BFLOAT16_CHANNELS / shape[1]);
#else
    T *sums = pixels;
#endif
    Span columns = {column, column + length};
    if (tiles && pooling->affine) {
      TYPED(max_backward_row)(POOL_MAX_BACKWARD_DISJOINT, pooling, pixels, sample, row, columns, true);
    } else if (tiles) {
      TYPED(max_backward_row)(POOL_MAX_BACKWARD_DISJOINT, pooling, pixels, sample, row, columns, false);
    } else if (pooling->affine) {
      TYPED(max_backward_row)(POOL_MAX_BACKWARD, pooling, sums, sample, row, columns, true);
    } else {
      TYPED(max_backward_row)(POOL_MAX_BACKWARD, pooling, sums, sample, row, columns, false);
    }
    if (!tiles && (void *)sums != pixels) {
      tile_copy(&(Tile){pixels, DTYPE_BFLOAT16, 1, 0}, &(Tile){sums, DTYPE_FLOAT32, 1, 0}, 1, length * shape[1]);
    }
    line += columns.end == shape[3];
    pixels += length * shape[1];
    first += length;
    count -= length;
  }
}

static void TYPED(max_backward_range)(void *context, int64_t begin, int64_t end) {
  const Pooling *pooling = context;
  TYPED(max_pool_backward_pixels)
  (pooling, (S *)pooling->image->data + begin * pooling->image->shape[1], begin, end - begin);
}

#ifndef STORES_BFLOAT16

// The mean of a large window, a few channels at a time, summed in double.
ALWAYS_INLINE void TYPED(large_average)(T *pixel, const T *image, const int64_t *shape, AveragedSpan rows,
                                        AveragedSpan columns, double divisor) {
  for (int64_t channel = 0; channel < shape[1]; channel += SUMMED_CHANNELS) {
    int64_t count = smaller(SUMMED_CHANNELS, shape[1] - channel);
    double totals[SUMMED_CHANNELS] = {0};
    for (int64_t row = rows.begin; row < rows.end; row++) {
      for (int64_t column = columns.begin; column < columns.end; column++) {
        const T *values = image + (row * shape[3] + column) * shape[1] + channel;
#pragma omp simd
        for (int64_t c = 0; c < count; c++) {
          totals[c] += values[c];
        }
      }
    }
    for (int64_t c = 0; c < count; c++) {
      pixel[channel + c] = (T)(totals[c] / divisor);
    }
  }
}

// Adds each window's mean to its pixel, or each pixel's shares to its window.
ALWAYS_INLINE void TYPED(add_averages)(const Pooling *pooling, int64_t line, bool to_image) {
  const AveragePooling *average = pooling->average;
  const int64_t *shape = pooling->image->shape, *pooled = pooling->pooled->shape;
  int64_t channels = shape[1], first_row = line / pooled[2] * shape[2];
  AveragedSpan rows = averaged_span(average, &average->window.rows, line % pooled[2], shape[2], pooled[2]);
  for (int64_t x = 0; x < pooled[3]; x++) {
    AveragedSpan columns = averaged_span(average, &average->window.columns, x, shape[3], pooled[3]);
    int64_t divisor = average->divisor ? average->divisor : rows.count * columns.count;
    T share = 1 / (T)divisor;
    T *pixel = (T *)pooling->pooled->data + (line * pooled[3] + x) * channels;
    if (!to_image && (rows.end - rows.begin) * (columns.end - columns.begin) > LARGE_WINDOW) {
      const T *image = (const T *)pooling->image->data + first_row * shape[3] * channels;
      TYPED(large_average)(pixel, image, shape, rows, columns, (double)divisor);
      continue;
    }
    for (int64_t row = rows.begin; row < rows.end; row++) {
      for (int64_t column = columns.begin; column < columns.end; column++) {
        T *values = (T *)pooling->image->data + ((first_row + row) * shape[3] + column) * channels;
        T *to = to_image ? values : pixel;
        const T *from = to_image ? pixel : values;
#pragma omp simd
        for (int64_t c = 0; c < channels; c++) {
          to[c] += from[c] * share;
        }
      }
    }
  }
}

VECTORISED static void TYPED(average_rows)(void *context, int64_t begin, int64_t end) {
  const Pooling *pooling = context;
  int64_t length = pooling->pooled->shape[3] * pooling->pooled->shape[1];
  for (int64_t line = begin; line < end; line++) {
    memset((T *)pooling->pooled->data + line * length, 0, length * sizeof(T));
    TYPED(add_averages)(pooling, line, false);
  }
}

VECTORISED static void TYPED(average_backward_samples)(void *context, int64_t begin, int64_t end) {
  const Pooling *pooling = context;
  int64_t length = array_numel(pooling->image) / pooling->image->shape[0], lines = pooling->pooled->shape[2];
  for (int64_t sample = begin; sample < end; sample++) {
    memset((T *)pooling->image->data + sample * length, 0, length * sizeof(T));
    for (int64_t y = 0; y < lines; y++) {
      TYPED(add_averages)(pooling, sample * lines + y, true);
    }
  }
}

#endif
