// The loops of blends.c, for the element type T. Each is compiled again for an inner size of 1, without its vectors.

ALWAYS_INLINE void TYPED(blend_band)(const Blend *blend, Band band, int64_t inner, int64_t count) {
  const int64_t *position = blend->positions->data, taps = blend->positions->shape[1];
  const T *weight = blend->weights->data, *source = (const T *)blend->source->data + band.source;
  T *result = (T *)blend->blended->data + band.blended;
  for (int64_t left = blend->positions->shape[0]; left > 0; left--, result += inner) {
    for (int64_t tap = 0; tap < taps; tap++) {
      const T *values = source + (*position++ - 1) * inner, share = *weight++;
#pragma omp simd
      for (int64_t i = 0; i < count; i++) {
        result[i] = tap > 0 ? result[i] + share * values[i] : share * values[i];
      }
    }
  }
}

ALWAYS_INLINE void TYPED(spread_band)(const Blend *blend, Band band, int64_t inner, int64_t count) {
  const int64_t *position = blend->positions->data, taps = blend->positions->shape[1];
  const T *weight = blend->weights->data, *values = (const T *)blend->blended->data + band.blended;
  T *source = (T *)blend->source->data + band.source;
  int64_t length = blend->source->shape[1], runs = count == inner ? 1 : length;
  for (int64_t run = 0; run < runs; run++) {
    memset(source + run * inner, 0, length / runs * count * sizeof(T));
  }
  for (int64_t left = blend->positions->shape[0]; left > 0; left--, values += inner) {
    for (int64_t tap = 0; tap < taps; tap++) {
      T *result = source + (*position++ - 1) * inner, share = *weight++;
#pragma omp simd
      for (int64_t i = 0; i < count; i++) {
        result[i] += share * values[i];
      }
    }
  }
}

VECTORISED static void TYPED(blend_bands)(void *context, int64_t begin, int64_t end) {
  const Blend *blend = context;
  for (int64_t item = begin, inner = blend->source->shape[2]; item < end; item++) {
    Band band = band_at(blend, item);
    inner == 1 ? TYPED(blend_band)(blend, band, 1, 1) : TYPED(blend_band)(blend, band, inner, band.count);
  }
}

VECTORISED static void TYPED(spread_bands)(void *context, int64_t begin, int64_t end) {
  const Blend *blend = context;
  for (int64_t item = begin, inner = blend->source->shape[2]; item < end; item++) {
    Band band = band_at(blend, item);
    inner == 1 ? TYPED(spread_band)(blend, band, 1, 1) : TYPED(spread_band)(blend, band, inner, band.count);
  }
}
