// The loops of interpolation.c, for the element type T.

// One pass over the result adds `group` taps, which is a constant that divides their number.
ALWAYS_INLINE void TYPED(forward_band)(const Interpolation *work, Band band, int group) {
  const int64_t *index = work->indices->data, taps = work->indices->shape[1], inner = work->input->shape[2];
  const T *weight = work->weights->data, *input = (const T *)work->input->data + band.input;
  T *result = (T *)work->output->data + band.output;
  for (int64_t left = work->indices->shape[0]; left > 0; left--, result += inner) {
    for (int64_t tap = 0; tap < taps; tap += group, index += group, weight += group) {
      const T *values[4];
      T shares[4];
      for (int t = 0; t < group; t++) {
        values[t] = input + (index[t] - 1) * inner;
        shares[t] = weight[t];
      }
#pragma omp simd
      for (int64_t i = 0; i < band.count; i++) {
        T sum = shares[0] * values[0][i];
#pragma GCC unroll 4
        for (int t = 1; t < group; t++) {
          sum += shares[t] * values[t][i];
        }
        result[i] = tap > 0 ? result[i] + sum : sum;
      }
    }
  }
}

ALWAYS_INLINE void TYPED(forward_rows)(const Interpolation *work, Band band, int64_t rows, int64_t taps) {
  const int64_t *index = work->indices->data, length = work->input->shape[1], size = work->output->shape[1];
  const T *weight = work->weights->data, *input = (const T *)work->input->data + band.input;
  T *result = (T *)work->output->data + band.output;
  for (int64_t place = 0; place < size; place++, index += taps, weight += taps) {
    T sums[ROWS];
    for (int64_t row = 0; row < rows; row++) {
      sums[row] = weight[0] * input[row * length + index[0] - 1];
    }
    for (int64_t tap = 1; tap < taps; tap++) {
      for (int64_t row = 0; row < rows; row++) {
        sums[row] += weight[tap] * input[row * length + index[tap] - 1];
      }
    }
    for (int64_t row = 0; row < rows; row++) {
      result[row * size + place] = sums[row];
    }
  }
}

ALWAYS_INLINE void TYPED(backward_rows)(const Interpolation *work, Band band, int64_t rows) {
  const int64_t *index = work->indices->data, length = work->input->shape[1], size = work->output->shape[1];
  const T *weight = work->weights->data, *values = (const T *)work->output->data + band.output;
  T *input = memset((T *)work->input->data + band.input, 0, rows * length * sizeof(T));
  for (int64_t place = 0, taps = work->indices->shape[1]; place < size; place++) {
    for (int64_t tap = 0; tap < taps; tap++) {
      T *result = input + *index++ - 1, share = *weight++;
      for (int64_t row = 0; row < rows; row++) {
        result[row * length] += share * values[row * size + place];
      }
    }
  }
}

ALWAYS_INLINE void TYPED(backward_band)(const Interpolation *work, Band band) {
  int64_t inner = work->input->shape[2], count = band.count;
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
    int64_t taps = work->indices->shape[1];
    if (inner > 1) {
      taps % 4 == 0   ? TYPED(forward_band)(work, band, 4)
      : taps % 2 == 0 ? TYPED(forward_band)(work, band, 2)
                      : TYPED(forward_band)(work, band, 1);
    } else if (band.count == ROWS && taps <= 2) {
      taps == 1 ? TYPED(forward_rows)(work, band, ROWS, 1) : TYPED(forward_rows)(work, band, ROWS, 2);
    } else {
      band.count == ROWS ? TYPED(forward_rows)(work, band, ROWS, taps)
                         : TYPED(forward_rows)(work, band, band.count, taps);
    }
  }
}

VECTORISED static void TYPED(backward_bands)(void *context, int64_t begin, int64_t end) {
  const Interpolation *work = context;
  for (int64_t item = begin, inner = work->input->shape[2]; item < end; item++) {
    Band band = band_at(work, item);
    if (inner > 1) {
      TYPED(backward_band)(work, band);
    } else {
      band.count == ROWS ? TYPED(backward_rows)(work, band, ROWS) : TYPED(backward_rows)(work, band, band.count);
    }
  }
}
