// The loops of cross_entropy.c, for the element type T.
#include "kernels/cpu/lanes.inc"

// A NaN is missed by the maximum, but not by the sum.
ALWAYS_INLINE void TYPED(find_normalizers)(T *normalizers, const T *scores, int64_t classes) {
  T largest = TYPED(largest_of)(scores, classes);
  double total = 0;
  for (int64_t first = 0; first < classes; first += BLOCK_CLASSES) {
    int64_t end = first + BLOCK_CLASSES < classes ? first + BLOCK_CLASSES : classes;
    T sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t c = first; c < end; c++) {
      sum += math_flushed_exp(scores[c] - largest);
    }
    total += sum;
  }
  normalizers[0] = largest;
  normalizers[1] = (T)log(total);
}

// The same for some short rows, each in a lane of its own.
ALWAYS_INLINE void TYPED(find_band_normalizers)(T *normalizers, const T *scores, DType dtype, int64_t rows,
                                                int64_t classes) {
  T transposed[LONGEST_SHORT_ROW][BAND_ROWS], largest[BAND_ROWS], sums[BAND_ROWS] = {0};
  if (rows < BAND_ROWS) {
    memset(transposed, 0, classes * sizeof *transposed);
  }
  tile_copy(&(Tile){transposed, dtype, 1, BAND_ROWS}, &(Tile){(void *)scores, dtype, classes, 1}, classes, rows);
  memcpy(largest, transposed[0], sizeof largest);
  for (int64_t c = 1; c < classes; c++) {
#pragma omp simd
    for (int i = 0; i < BAND_ROWS; i++) {
      largest[i] = transposed[c][i] > largest[i] ? transposed[c][i] : largest[i];
    }
  }
  for (int64_t c = 0; c < classes; c++) {
#pragma omp simd
    for (int i = 0; i < BAND_ROWS; i++) {
      sums[i] += math_flushed_exp(transposed[c][i] - largest[i]);
    }
  }
#pragma omp simd
  for (int i = 0; i < BAND_ROWS; i++) {
    sums[i] = math_log(sums[i]);
  }
  for (int64_t i = 0; i < rows; i++) {
    normalizers[2 * i] = largest[i];
    normalizers[2 * i + 1] = sums[i];
  }
}

// Writes the probabilities of some short rows.
ALWAYS_INLINE void TYPED(find_band_shares)(T *restrict shares, const T *scores, const T *normalizers, int64_t rows,
                                           int64_t classes) {
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t i = row * classes; i < (row + 1) * classes; i++) {
      shares[i] = scores[i] - normalizers[2 * row] - normalizers[2 * row + 1];
    }
  }
#pragma omp simd
  for (int64_t i = 0; i < ceil_div(rows * classes, BAND_ROWS) * BAND_ROWS; i++) {
    shares[i] = math_flushed_exp(shares[i]);
  }
}

CLAMPED_MULTIPLY_ADD VECTORISED static void TYPED(loss_rows)(void *context, int64_t begin, int64_t end) {
  const Rows *rows = context;
  const CrossEntropy *loss = rows->loss;
  const T *weight = loss->weight ? loss->weight->data : NULL;
  T *losses = rows->result->data;
  int64_t classes = loss->scores->shape[1];
  bool has_bands = loss->normalizers && classes <= LONGEST_SHORT_ROW;
  for (int64_t row = begin; row < end; row++) {
    const T *scores = (const T *)loss->scores->data + row * classes;
    T *normalizers = loss->normalizers ? (T *)loss->normalizers->data + 2 * row : NULL;
    if (has_bands && (row - begin) % BAND_ROWS == 0) {
      TYPED(find_band_normalizers)(normalizers, scores, loss->scores->dtype, smaller(BAND_ROWS, end - row), classes);
    }
    int64_t label = ((const int64_t *)loss->labels->data)[row];
    if (!label_counts(label, loss->ignored, classes)) {
      losses[row] = 0;
      continue;
    }
    if (normalizers && !has_bands) {
      TYPED(find_normalizers)(normalizers, scores, classes);
    }
    T largest = normalizers ? normalizers[0] : 0, log_sum = normalizers ? normalizers[1] : 0;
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

CLAMPED_MULTIPLY_ADD VECTORISED static void TYPED(gradient_rows)(void *context, int64_t begin, int64_t end) {
  const Rows *rows = context;
  const CrossEntropy *loss = rows->loss;
  const T *weight = loss->weight ? loss->weight->data : NULL;
  int64_t classes = loss->scores->shape[1];
  double total_weight = weight ? 0 : (double)classes;
  for (int64_t c = 0; weight && c < classes; c++) {
    total_weight += weight[c];
  }
  bool has_bands = loss->normalizers && classes <= LONGEST_SHORT_ROW;
  T shares[BAND_ROWS * LONGEST_SHORT_ROW];
  memset(shares, 0, has_bands ? BAND_ROWS * classes * sizeof(T) : 0);
  for (int64_t row = begin; row < end; row++) {
    const T *scores = (const T *)loss->scores->data + row * classes;
    const T *normalizers = loss->normalizers ? (const T *)loss->normalizers->data + 2 * row : NULL;
    if (has_bands && (row - begin) % BAND_ROWS == 0) {
      TYPED(find_band_shares)(shares, scores, normalizers, smaller(BAND_ROWS, end - row), classes);
    }
    int64_t label = ((const int64_t *)loss->labels->data)[row];
    T *result = (T *)rows->result->data + row * classes;
    if (!label_counts(label, loss->ignored, classes)) {
      memset(result, 0, classes * sizeof(T));
      continue;
    }
    T grad = ((const T *)rows->grad->data)[row];
    T on_label = grad * (T)(1 - loss->smoothing) * (weight ? weight[label - 1] : 1);
    T on_each = grad * (T)(loss->smoothing / (double)classes);
    T on_all = on_label + on_each * (T)total_weight;
    if (has_bands) {
      for (int64_t c = 0, first = (row - begin) % BAND_ROWS * classes; c < classes; c++) {
        result[c] = on_all * shares[first + c];
      }
    } else if (normalizers) {
      T largest = normalizers[0], log_sum = normalizers[1];
#pragma omp simd
      for (int64_t c = 0; c < classes; c++) {
        result[c] = on_all * math_flushed_exp(scores[c] - largest - log_sum);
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
