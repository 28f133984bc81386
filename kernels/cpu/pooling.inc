// The loops of pooling.c, for the element type T.

ALWAYS_INLINE void TYPED(max_lanes)(const Visit *visit, T *pooled, const T *image, int64_t channel, int lanes) {
  T best[LANES];
  int32_t taps[LANES];
  bool is_empty = visit->rows.begin >= visit->rows.end || visit->columns.begin >= visit->columns.end;
  int32_t first = is_empty ? 0 : (int32_t)(visit->rows.begin * visit->taps_in_row + visit->columns.begin);
#pragma omp simd
  for (int lane = 0; lane < lanes; lane++) {
    best[lane] = -INFINITY;
    taps[lane] = first;
  }
  for (int64_t i = visit->rows.begin; i < visit->rows.end; i++) {
    for (int64_t j = visit->columns.begin; j < visit->columns.end; j++) {
      const T *values = image + (visit->image + i * visit->row_step + j * visit->column_step + channel);
      int32_t tap = (int32_t)(i * visit->taps_in_row + j);
#pragma omp simd
      for (int lane = 0; lane < lanes; lane++) {
        T value = values[lane], old = best[lane];
        int32_t old_tap = taps[lane], wins = -(int32_t)((value > old) | (value != value));
        best[lane] = wins ? value : old;
        taps[lane] = (tap & wins) | (old_tap & ~wins);
      }
    }
  }
  memcpy(pooled + visit->pooled + channel, best, lanes * sizeof(T));
  store_taps(visit, channel, taps, lanes);
}

ALWAYS_INLINE void TYPED(follow_taps)(const Visit *visit, T *pooled, T *image, int64_t channel, int lanes,
                                      PoolingPass pass) {
  bool to_image = pass != POOL_PICK;
  T held[LANES] = {0};
  int32_t taps[LANES];
  load_taps(visit, channel, taps, lanes);
  if (to_image) {
    memcpy(held, pooled + visit->pooled + channel, lanes * sizeof(T));
  }
  for (int64_t i = visit->rows.begin; i < visit->rows.end; i++) {
    for (int64_t j = visit->columns.begin; j < visit->columns.end; j++) {
      T *values = image + (visit->image + i * visit->row_step + j * visit->column_step + channel);
      int32_t tap = (int32_t)(i * visit->taps_in_row + j);
      T *to = to_image ? values : held;
      const T *from = to_image ? held : values;
#pragma omp simd
      for (int lane = 0; lane < lanes; lane++) {
        T value = from[lane], picked = taps[lane] == tap ? value : 0;
        to[lane] = pass == POOL_UNPICK_TILES ? picked : to[lane] + picked;
      }
    }
  }
  if (!to_image) {
    memcpy(pooled + visit->pooled + channel, held, lanes * sizeof(T));
  }
}

ALWAYS_INLINE void TYPED(visit_lanes)(PoolingPass pass, const Visit *visit, T *pooled, T *image, int64_t channel,
                                      int lanes) {
  if (pass == POOL_MAX) {
    TYPED(max_lanes)(visit, pooled, image, channel, lanes);
  } else {
    TYPED(follow_taps)(visit, pooled, image, channel, lanes, pass);
  }
}

// One copy for all processors: it is too short a loop to gain from wide vectors.
__attribute__((noinline)) static void TYPED(visit_rest)(PoolingPass pass, Visit visit, T *pooled, T *image,
                                                        int64_t channel, int lanes) {
  TYPED(visit_lanes)(pass, &visit, pooled, image, channel, lanes);
}

ALWAYS_INLINE void TYPED(visit_pixels)(PoolingPass pass, const Pooling *pooling, int64_t line) {
  T *pooled = pooling->pooled->data, *image = pooling->image->data;
  WindowAxis axis = pooling->window->columns;
  int64_t channels = pooling->image->shape[1], width = pooling->image->shape[3], pixels = pooling->pooled->shape[3];
  Visit visit = visit_line(pooling, line);
  for (int64_t x = 0; x < pixels; x++, visit.pooled += channels, visit.image += axis.stride * channels) {
    visit.columns = window_taps_inside(&axis, x, width);
    int64_t channel = 0;
    for (; channel + LANES <= channels; channel += LANES) {
      TYPED(visit_lanes)(pass, &visit, pooled, image, channel, LANES);
    }
    if (channel < channels) {
      TYPED(visit_rest)(pass, visit, pooled, image, channel, (int)(channels - channel));
    }
  }
}

VECTORISED static void TYPED(max_lines)(void *context, int64_t begin, int64_t end) {
  for (int64_t line = begin; line < end; line++) {
    TYPED(visit_pixels)(POOL_MAX, context, line);
  }
}

VECTORISED static void TYPED(pick_lines)(void *context, int64_t begin, int64_t end) {
  for (int64_t line = begin; line < end; line++) {
    TYPED(visit_pixels)(POOL_PICK, context, line);
  }
}

VECTORISED static void TYPED(unpick_lines)(void *context, int64_t begin, int64_t end) {
  for (int64_t line = begin; line < end; line++) {
    TYPED(visit_pixels)(POOL_UNPICK_TILES, context, line);
  }
}

VECTORISED static void TYPED(unpick_samples)(void *context, int64_t begin, int64_t end) {
  const Pooling *pooling = context;
  const WindowAxis *axis = &pooling->window->rows;
  const int64_t *shape = pooling->image->shape;
  int64_t lines = pooling->pooled->shape[2], row_length = shape[3] * shape[1];
  for (int64_t sample = begin; sample < end; sample++) {
    // Rows are cleared just before they are added to, so that they pass through the cache once.
    int64_t cleared = 0;
    for (int64_t y = 0; y < lines; y++) {
      int64_t reach = window_tap(axis, y, 0) + window_extent(axis);
      reach = y == lines - 1 || reach > shape[2] ? shape[2] : reach;
      if (reach > cleared) {
        T *rows = (T *)pooling->image->data + (sample * shape[2] + cleared) * row_length;
        memset(rows, 0, (reach - cleared) * row_length * sizeof(T));
        cleared = reach;
      }
      TYPED(visit_pixels)(POOL_UNPICK, pooling, sample * lines + y);
    }
  }
}

// Adds each window's mean to its pixel, or each pixel's shares to its window.
ALWAYS_INLINE void TYPED(add_averages)(const Pooling *pooling, int64_t line, bool to_image) {
  const Averaging *averaging = pooling->averaging;
  const int64_t *shape = pooling->image->shape, *pooled = pooling->pooled->shape;
  int64_t channels = shape[1], first_row = line / pooled[2] * shape[2];
  AveragedSpan rows = averaged_span(averaging, &averaging->window.rows, line % pooled[2], shape[2], pooled[2]);
  for (int64_t x = 0; x < pooled[3]; x++) {
    AveragedSpan columns = averaged_span(averaging, &averaging->window.columns, x, shape[3], pooled[3]);
    T share = 1 / (T)(averaging->divisor ? averaging->divisor : rows.count * columns.count);
    T *pixel = (T *)pooling->pooled->data + (line * pooled[3] + x) * channels;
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

VECTORISED static void TYPED(average_lines)(void *context, int64_t begin, int64_t end) {
  const Pooling *pooling = context;
  int64_t length = pooling->pooled->shape[3] * pooling->pooled->shape[1];
  for (int64_t line = begin; line < end; line++) {
    memset((T *)pooling->pooled->data + line * length, 0, length * sizeof(T));
    TYPED(add_averages)(pooling, line, false);
  }
}

VECTORISED static void TYPED(spread_samples)(void *context, int64_t begin, int64_t end) {
  const Pooling *pooling = context;
  int64_t length = array_numel(pooling->image) / pooling->image->shape[0], lines = pooling->pooled->shape[2];
  for (int64_t sample = begin; sample < end; sample++) {
    memset((T *)pooling->image->data + sample * length, 0, length * sizeof(T));
    for (int64_t y = 0; y < lines; y++) {
      TYPED(add_averages)(pooling, sample * lines + y, true);
    }
  }
}
