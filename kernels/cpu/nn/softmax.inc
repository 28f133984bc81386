// The loops of softmax.c, for the element type T.
#include "kernels/cpu/nn/exponentials.inc"

ALWAYS_INLINE void TYPED(finish_run)(T *result, const T *input, const T *shift, const T *factor, int step,
                                     int64_t count, bool is_log) {
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    result[i] = is_log ? input[i] - shift[i * step] - factor[i * step] : result[i] * factor[i * step];
  }
}

ALWAYS_INLINE void TYPED(gradient_run)(T *result, const T *grad, const T *output, const T *sum, int step, int64_t count,
                                       bool is_log) {
  if (is_log) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
      result[i] = grad[i] - math_exp(output[i]) * sum[i * step];
    }
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    result[i] = output[i] * (grad[i] - sum[i * step]);
  }
}

// It adds by chunks, as `exponentiate` does. `weights` may be NULL.
ALWAYS_INLINE double TYPED(weighted_sum)(const T *values, const T *weights, int64_t count) {
  double total = 0;
  int64_t done = 0;
  while (done + LANES <= count) {
    T sums[LANES] = {0};
    for (int64_t end = smaller(done + CHUNK, count); done + LANES <= end; done += LANES) {
      prefetch_to_read(values + done);
#pragma omp simd
      for (int i = 0; i < LANES; i++) {
        sums[i] += weights ? values[done + i] * weights[done + i] : values[done + i];
      }
    }
    total += TYPED(sum_of_lanes)(sums);
  }
  for (; done < count; done++) {
    total += weights ? values[done] * weights[done] : values[done];
  }
  return total;
}

MULTIPLY_ADD VECTORISED static void TYPED(softmax_along)(void *context, int64_t begin, int64_t end) {
  const Rows rows = *(const Rows *)context;
  int64_t length = rows.values->shape[1];
  for (int64_t row = begin; row < end; row++) {
    const T *input = (const T *)rows.values->data + row * length;
    T *result = (T *)rows.result->data + row * length;
    T largest = TYPED(largest_of)(input, length);
    double total = TYPED(exponentiate)(result, input, largest, length);
    T factor = (T)(rows.is_log ? log(total) : 1 / total);
    TYPED(finish_run)(result, input, &largest, &factor, 0, length, rows.is_log);
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(gradient_along)(void *context, int64_t begin, int64_t end) {
  const Rows rows = *(const Rows *)context;
  int64_t length = rows.values->shape[1];
  for (int64_t row = begin; row < end; row++) {
    const T *output = (const T *)rows.values->data + row * length, *grad = (const T *)rows.grad->data + row * length;
    T sum = (T)(rows.is_log ? TYPED(weighted_sum)(grad, NULL, length) : TYPED(weighted_sum)(grad, output, length));
    TYPED(gradient_run)((T *)rows.result->data + row * length, grad, output, &sum, 0, length, rows.is_log);
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(softmax_across)(void *context, int64_t begin, int64_t end) {
  const Rows rows = *(const Rows *)context;
  int64_t inner = rows.values->shape[2], span = rows.values->shape[1] * inner, bands = ceil_div(inner, BAND);
  for (int64_t band = begin; band < end; band++) {
    int64_t column = band % bands * BAND, count = smaller(BAND, inner - column), start = band / bands * span + column;
    const T *input = (const T *)rows.values->data + start;
    T *result = (T *)rows.result->data + start, largest[BAND], factors[BAND];
    double totals[BAND] = {0};
    memcpy(largest, input, count * sizeof(T));
    for (int64_t at = inner; at < span; at += inner) {
      for (int64_t i = 0; i < count; i++) {
        largest[i] = input[at + i] > largest[i] ? input[at + i] : largest[i];
      }
    }
    for (int64_t at = 0; at < span; at += inner) {
#pragma omp simd
      for (int64_t i = 0; i < count; i++) {
        result[at + i] = math_exp(input[at + i] - largest[i]);
        totals[i] += result[at + i];
      }
    }
    for (int64_t i = 0; i < count; i++) {
      factors[i] = rows.is_log ? math_log((T)totals[i]) : 1 / (T)totals[i];
    }
    for (int64_t at = 0; at < span; at += inner) {
      TYPED(finish_run)(result + at, input + at, largest, factors, 1, count, rows.is_log);
    }
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(gradient_across)(void *context, int64_t begin, int64_t end) {
  const Rows rows = *(const Rows *)context;
  int64_t inner = rows.values->shape[2], span = rows.values->shape[1] * inner, bands = ceil_div(inner, BAND);
  for (int64_t band = begin; band < end; band++) {
    int64_t column = band % bands * BAND, count = smaller(BAND, inner - column), start = band / bands * span + column;
    const T *output = (const T *)rows.values->data + start, *grad = (const T *)rows.grad->data + start;
    T sums[BAND];
    double totals[BAND] = {0};
    for (int64_t at = 0; at < span; at += inner) {
#pragma omp simd
      for (int64_t i = 0; i < count; i++) {
        T weight = output[at + i];
        totals[i] += grad[at + i] * (rows.is_log ? 1 : weight);
      }
    }
    for (int64_t i = 0; i < count; i++) {
      sums[i] = (T)totals[i];
    }
    for (int64_t at = 0; at < span; at += inner) {
      TYPED(gradient_run)((T *)rows.result->data + start + at, grad + at, output + at, sums, 1, count, rows.is_log);
    }
  }
}
