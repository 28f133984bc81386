// The loops of im2col.c, for the element type T.

ALWAYS_INLINE void TYPED(move_patch)(const Patches *patches, int64_t index, Span channels, bool to_image) {
  const Window *window = patches->window;
  const int64_t *shape = patches->image->shape;
  int64_t pixel = patches->first + index, line = pixel / patches->output_width;
  int64_t x = pixel % patches->output_width, y = line % patches->output_height, sample = line / patches->output_height;
  int64_t taps = window->rows.size * window->columns.size;
  Span rows = window_taps_inside(&window->rows, y, shape[2]);
  Span columns = window_taps_inside(&window->columns, x, shape[3]);
  T *patch = (T *)patches->data + index * shape[1] * taps;
  for (int64_t i = rows.begin; i < rows.end; i++) {
    int64_t row = sample * shape[2] + window_tap(&window->rows, y, i);
    for (int64_t j = columns.begin; j < columns.end; j++) {
      T *image = (T *)patches->image->data + (row * shape[3] + window_tap(&window->columns, x, j)) * shape[1];
      T *tap = patch + i * window->columns.size + j;
      for (int64_t c = channels.begin; c < channels.end; c++) {
        if (to_image) {
          image[c] += tap[c * taps];
        } else {
          tap[c * taps] = image[c];
        }
      }
    }
  }
}

static void TYPED(extract_pixels)(void *context, int64_t begin, int64_t end) {
  const Patches *patches = context;
  int64_t channels = patches->image->shape[1];
  int64_t length = channels * patches->window->rows.size * patches->window->columns.size;
  memset((T *)patches->data + begin * length, 0, (end - begin) * length * sizeof(T));
  for (int64_t index = begin; index < end; index++) {
    TYPED(move_patch)(patches, index, (Span){0, channels}, false);
  }
}

static void TYPED(add_channels)(void *context, int64_t begin, int64_t end) {
  const Patches *patches = context;
  for (int64_t index = 0; index < patches->count; index++) {
    TYPED(move_patch)(patches, index, (Span){begin, end}, true);
  }
}

VECTORISED static void TYPED(add_rows)(T *restrict sums, const T *rows, int64_t count, int64_t length) {
  for (int64_t i = 0; i < count; i++) {
    for (int64_t j = 0; j < length; j++) {
      sums[j] += rows[i * length + j];
    }
  }
}
