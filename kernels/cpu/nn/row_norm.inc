// The loops of row_norm.c, for the element type T. A run is a stretch of a row with either one weight for each
// element (a step of 1) or one for all (a step of 0).
#include "kernels/cpu/lanes.inc"

// Writes the sums of (values - centre) and of its squares.
ALWAYS_INLINE void TYPED(deviations)(double *totals, const T *values, T centre, int64_t count) {
  totals[0] = totals[1] = 0;
  for (int64_t first = 0; first < count; first += CHUNK) {
    int64_t end = smaller(first + CHUNK, count);
    int64_t done = first;
    T sums[LANES] = {0}, square_sums[LANES] = {0};
    for (; done + LANES <= end; done += LANES) {
#pragma omp simd
      for (int i = 0; i < LANES; i++) {
        sums[i] += values[done + i] - centre;
        square_sums[i] += (values[done + i] - centre) * (values[done + i] - centre);
      }
    }
    T sum = TYPED(sum_of_lanes)(sums), squares = TYPED(sum_of_lanes)(square_sums);
    for (int64_t i = done; i < end; i++) {
      sum += values[i] - centre;
      squares += (values[i] - centre) * (values[i] - centre);
    }
    totals[0] += sum;
    totals[1] += squares;
  }
}

// The second pass measures the rounding error of the first one's mean, and takes it out.
ALWAYS_INLINE void TYPED(measure)(T *statistics, const T *values, int64_t count, const RowNorm *norm) {
  double totals[2], share = 1 / (double)count, error = 0;
  T mean = 0;
  TYPED(deviations)(totals, values, 0, count);
  if (norm->centers) {
    mean = (T)(totals[0] * share);
    TYPED(deviations)(totals, values, mean, count);
    error = totals[0] * share;
  }
  double variance = totals[1] * share - error * error;
  statistics[0] = (T)(mean + error);
  statistics[1] = (T)(1 / sqrt((variance < 0 ? 0 : variance) + norm->eps));
}

ALWAYS_INLINE const T *TYPED(parameter_at)(const Array *parameter, int64_t index) {
  return parameter ? (const T *)parameter->data + index : NULL;
}

ALWAYS_INLINE void TYPED(normalize_values)(T *result, const T *input, const T *statistics, const T *weight,
                                           const T *bias, int step, int64_t count) {
  T mean = statistics[0], gain = statistics[1];
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    result[i] = (input[i] - mean) * gain * (weight ? weight[i * step] : 1) + (bias ? bias[i * step] : 0);
  }
}

// A loop for each case. In a shared one a missing parameter is a masked load from NULL, which is ten times as slow.
ALWAYS_INLINE void TYPED(normalize_run)(T *result, const T *input, const T *statistics, const RowNorm *norm,
                                        int64_t parameter, int step, int64_t count) {
  const T *weight = TYPED(parameter_at)(norm->weight, parameter), *bias = TYPED(parameter_at)(norm->bias, parameter);
  if (weight && bias) {
    TYPED(normalize_values)(result, input, statistics, weight, bias, step, count);
  } else if (weight) {
    TYPED(normalize_values)(result, input, statistics, weight, NULL, step, count);
  } else if (bias) {
    TYPED(normalize_values)(result, input, statistics, NULL, bias, step, count);
  } else {
    TYPED(normalize_values)(result, input, statistics, NULL, NULL, step, count);
  }
}

VECTORISED static void TYPED(normalize_rows)(void *context, int64_t begin, int64_t end) {
  const Rows *rows = context;
  const RowNorm *norm = rows->norm;
  int64_t channels = norm->input->shape[2], places = norm->input->shape[3], length = channels * places;
  for (int64_t row = begin; row < end; row++) {
    const T *input = (const T *)norm->input->data + row * length;
    T *result = (T *)rows->result->data + row * length, *statistics = (T *)norm->statistics->data + 2 * row;
    int64_t first = row % norm->input->shape[1] * channels;
    TYPED(measure)(statistics, input, length, norm);
    if (places == 1) {
      TYPED(normalize_run)(result, input, statistics, norm, first, 1, channels);
    }
    for (int64_t c = 0; places > 1 && c < channels; c++) {
      TYPED(normalize_run)(result + c * places, input + c * places, statistics, norm, first + c, 0, places);
    }
  }
}

// What backward knows of one row.
typedef struct TYPED(Row) {
  const T *input, *grad, *weight;
  T *weight_sums, *bias_sums;
  T mean, gain;
  double total, moment; // The sums of grad * weight, and of grad * weight * normal.
} TYPED(Row);

// Adds up to a vector of channels, one to each lane.
ALWAYS_INLINE void TYPED(sum_lanes)(T *totals, T *moments, TYPED(Row) at, int64_t first, int count) {
#pragma omp simd
  for (int i = 0; i < count; i++) {
    int64_t c = first + i;
    T grad = at.grad[c], grad_times_normal = grad * (at.input[c] - at.mean) * at.gain,
      weight = at.weight ? at.weight[c] : 1;
    at.weight_sums[c] += grad_times_normal;
    at.bias_sums[c] += grad;
    totals[i] += grad * weight;
    moments[i] += grad_times_normal * weight;
  }
}

ALWAYS_INLINE void TYPED(sum_elements)(TYPED(Row) * row, int64_t channels) {
  for (int64_t first = 0; first < channels; first += SUMMED_RUN) {
    T totals[LANES] = {0}, moments[LANES] = {0};
    int64_t done = first, end = smaller(first + SUMMED_RUN, channels);
    for (; done + LANES <= end; done += LANES) {
      TYPED(sum_lanes)(totals, moments, *row, done, LANES);
    }
    TYPED(sum_lanes)(totals, moments, *row, done, (int)(end - done));
    row->total += TYPED(sum_of_lanes)(totals);
    row->moment += TYPED(sum_of_lanes)(moments);
  }
}

ALWAYS_INLINE void TYPED(sum_channel)(TYPED(Row) * row, int64_t c, int64_t places) {
  const TYPED(Row) at = *row;
  double total = 0, moment = 0, weight = at.weight ? at.weight[c] : 1;
  for (int64_t first = c * places; first < (c + 1) * places; first += SUMMED_RUN) {
    int64_t end = smaller(first + SUMMED_RUN, (c + 1) * places);
    T run_total = 0, run_moment = 0;
#pragma omp simd reduction(+ : run_total, run_moment)
    for (int64_t i = first; i < end; i++) {
      run_total += at.grad[i];
      run_moment += at.grad[i] * (at.input[i] - at.mean) * at.gain;
    }
    total += run_total;
    moment += run_moment;
  }
  at.weight_sums[c] += (T)moment;
  at.bias_sums[c] += (T)total;
  row->total += total * weight;
  row->moment += moment * weight;
}

ALWAYS_INLINE void TYPED(gradient_run)(T *result, TYPED(Row) at, T offset, T projection, int64_t c, int step,
                                       int64_t count) {
  int64_t first = c * count;
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    T weighted = at.grad[first + i] * (at.weight ? at.weight[c + i * step] : 1);
    result[first + i] = (weighted - offset - (at.input[first + i] - at.mean) * at.gain * projection) * at.gain;
  }
}

ALWAYS_INLINE void TYPED(row_gradients)(const Rows *rows, int64_t index, T *sums) {
  const RowNorm *norm = rows->norm;
  int64_t groups = norm->input->shape[1], channels = norm->input->shape[2], places = norm->input->shape[3];
  int64_t length = channels * places, first = index % groups * channels;
  const T *statistics = (const T *)norm->statistics->data + 2 * index;
  TYPED(Row) row = {0};
  row.input = (const T *)norm->input->data + index * length;
  row.grad = (const T *)rows->grad->data + index * length;
  row.weight = TYPED(parameter_at)(norm->weight, first);
  row.weight_sums = sums + first;
  row.bias_sums = sums + groups * channels + first;
  row.mean = statistics[0];
  row.gain = statistics[1];
  if (places == 1) {
    TYPED(sum_elements)(&row, channels);
  }
  for (int64_t c = 0; places > 1 && c < channels; c++) {
    TYPED(sum_channel)(&row, c, places);
  }
  if (!rows->result) {
    return;
  }
  T *result = (T *)rows->result->data + index * length;
  T offset = norm->centers ? (T)(row.total / (double)length) : 0, projection = (T)(row.moment / (double)length);
  if (places == 1) {
    TYPED(gradient_run)(result, row, offset, projection, 0, 1, channels);
  }
  for (int64_t c = 0; places > 1 && c < channels; c++) {
    TYPED(gradient_run)(result, row, offset, projection, c, 0, places);
  }
}

// An item is one group of one slab.
VECTORISED static void TYPED(slab_gradients)(void *context, int64_t begin, int64_t end) {
  const Rows *rows = context;
  const int64_t *shape = rows->grad->shape;
  for (int64_t item = begin; item < end; item++) {
    int64_t slab = item / shape[1], last = smaller((slab + 1) * rows->slab_samples, shape[0]);
    for (int64_t sample = slab * rows->slab_samples; sample < last; sample++) {
      TYPED(row_gradients)(rows, sample * shape[1] + item % shape[1], (T *)rows->sums + slab * 2 * shape[1] * shape[2]);
    }
  }
}

VECTORISED static void TYPED(add_slabs)(const RowNormGradients *gradients, void *scratch, int64_t slabs,
                                        int64_t parameters) {
  T *sums = scratch;
  // In pairs, so that the error does not grow with their number.
  for (int64_t distance = 1; distance < slabs; distance *= 2) {
    for (int64_t slab = 0; slab + distance < slabs; slab += 2 * distance) {
      T *to = sums + slab * 2 * parameters;
      const T *from = to + distance * 2 * parameters;
#pragma omp simd
      for (int64_t i = 0; i < 2 * parameters; i++) {
        to[i] += from[i];
      }
    }
  }
  if (gradients->weight) {
    memcpy(gradients->weight->data, sums, parameters * sizeof(T));
  }
  if (gradients->bias) {
    memcpy(gradients->bias->data, sums + parameters, parameters * sizeof(T));
  }
}
