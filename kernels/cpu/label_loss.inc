// The loops of label_loss.c, for the element type T.

// A NaN is missed by the maximum, but not by the sum.
ALWAYS_INLINE void TYPED(find_normalizers)(T *normalizers, const T *scores, int64_t classes) {
  T largest = -INFINITY;
#pragma omp simd reduction(max : largest)
  for (int64_t c = 0; c < classes; c++) {
    largest = scores[c] > largest ? scores[c] : largest;
  }
  double total = 0;
  for (int64_t first = 0; first < classes; first += BLOCK_CLASSES) {
    int64_t end = first + BLOCK_CLASSES < classes ? first + BLOCK_CLASSES : classes;
    T sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t c = first; c < end; c++) {
      sum += math_exp(scores[c] - largest);
    }
    total += sum;
  }
  normalizers[0] = largest;
  normalizers[1] = (T)log(total);
}

VECTORISED static void TYPED(loss_rows)(void *context, int64_t begin, int64_t end) {
  const Rows *rows = context;
  const LabelLoss *loss = rows->loss;
  const T *weight = loss->weight ? loss->weight->data : NULL;
  T *losses = rows->result->data;
  int64_t classes = loss->scores->shape[1];
  for (int64_t row = begin; row < end; row++) {
    int64_t label = ((const int64_t *)loss->labels->data)[row];
    if (!label_counts(label, loss->ignored, classes)) {
      losses[row] = 0;
      continue;
    }
    const T *scores = (const T *)loss->scores->data + row * classes;
    T largest = 0, log_sum = 0;
    if (loss->normalizers) {
      T *normalizers = (T *)loss->normalizers->data + 2 * row;
      TYPED(find_normalizers)(normalizers, scores, classes);
      largest = normalizers[0], log_sum = normalizers[1];
    }
    double result = (log_sum - (scores[label - 1] - largest)) * (weight ? weight[label - 1] : 1);
    if (loss->smoothing > 0) {
      double all = 0;
#pragma omp simd reduction(+ : all)
      for (int64_t c = 0; c < classes; c++) {
        all += (log_sum - (scores[c] - largest)) * (weight ? weight[c] : 1);
      }
      result = (1 - loss->smoothing) * result + loss->smoothing / (double)classes * all;
    }
    losses[row] = (T)result;
  }
}

VECTORISED static void TYPED(gradient_rows)(void *context, int64_t begin, int64_t end) {
  const Rows *rows = context;
  const LabelLoss *loss = rows->loss;
  const T *weight = loss->weight ? loss->weight->data : NULL;
  int64_t classes = loss->scores->shape[1];
  double total_weight = weight ? 0 : (double)classes;
  for (int64_t c = 0; weight && c < classes; c++) {
    total_weight += weight[c];
  }
  for (int64_t row = begin; row < end; row++) {
    int64_t label = ((const int64_t *)loss->labels->data)[row];
    T *restrict result = (T *)rows->result->data + row * classes;
    if (!label_counts(label, loss->ignored, classes)) {
      memset(result, 0, classes * sizeof(T));
      continue;
    }
    T grad = ((const T *)rows->grad->data)[row];
    T on_label = grad * (T)(1 - loss->smoothing) * (weight ? weight[label - 1] : 1);
    T on_each = grad * (T)(loss->smoothing / (double)classes);
    if (loss->normalizers) {
      const T *scores = (const T *)loss->scores->data + row * classes;
      const T *normalizers = (const T *)loss->normalizers->data + 2 * row;
      T largest = normalizers[0], log_sum = normalizers[1], on_all = on_label + on_each * (T)total_weight;
#pragma omp simd
      for (int64_t c = 0; c < classes; c++) {
        result[c] = on_all * math_exp(scores[c] - largest - log_sum);
      }
    } else {
      memset(result, 0, classes * sizeof(T));
    }
    for (int64_t c = 0; loss->smoothing > 0 && c < classes; c++) {
      result[c] -= on_each * (weight ? weight[c] : 1);
    }
    result[label - 1] -= on_label;
  }
}
