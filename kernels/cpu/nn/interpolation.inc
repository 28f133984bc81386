// The loops of interpolation.c, for the element type T. Each is compiled again for an inner size of 1, without its
// vectors.

ALWAYS_INLINE void TYPED(forward_band)(const Interpolation *work, Band band, int64_t inner, int64_t count) {
  const int64_t *index = work->indices->data, taps = work->indices->shape[1];
  const T *weight = work->weights->data, *input = (const T *)work->input->data + band.input;
  T *result = (T *)work->output->data + band.output;
  for (int64_t left = work->indices->shape[0]; left > 0; left--, result += inner) {
    for (int64_t tap = 0; tap < taps; tap++) {
      const T *values = input + (*index++ - 1) * inner, share = *weight++;
#pragma omp simd
      for (int64_t i = 0; i < count; i++) {
        result[i] = tap > 0 ? result[i] + share * values[i] : share * values[i];
      }
    }
  }
}

ALWAYS_INLINE void TYPED(backward_band)(const Interpolation *work, Band band, int64_t inner, int64_t count) {
  const int64_t *index = work->indices->data, taps = work->indices->shape[1];
  const T *weight = work->weights->data, *values = (const T *)work->output->data + band.output;
  T *input = (T *)work->input->data + band.input;
  int64_t length = work->input->shape[1], runs = count == inner ? 1 : length;
  for (int64_t run = 0; run < runs; run++) {
    memset(input + run * inner, 0, length / runs * count * sizeof(T));
  }
  for (int64_t left = work->indices->shape[0]; left > 0; left--, values += inner) {
    for (int64_t tap = 0; tap < taps; tap++) {
      T *result = input + (*index++ - 1) * inner, share = *weight++;
#pragma omp simd
      for (int64_t i = 0; i < count; i++) {
        result[i] += share * values[i];
      }
    }
  }
}

VECTORISED static void TYPED(forward_bands)(void *context, int64_t begin, int64_t end) {
  const Interpolation *work = context;
  for (int64_t item = begin, inner = work->input->shape[2]; item < end; item++) {
    Band band = band_at(work, item);
    inner == 1 ? TYPED(forward_band)(work, band, 1, 1) : TYPED(forward_band)(work, band, inner, band.count);
  }
}

VECTORISED static void TYPED(backward_bands)(void *context, int64_t begin, int64_t end) {
  const Interpolation *work = context;
  for (int64_t item = begin, inner = work->input->shape[2]; item < end; item++) {
    Band band = band_at(work, item);
    inner == 1 ? TYPED(backward_band)(work, band, 1, 1) : TYPED(backward_band)(work, band, inner, band.count);
  }
}
