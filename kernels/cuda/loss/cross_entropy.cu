// The loss of kernels/cross_entropy.h and its gradient. A block takes one row at a time.
#include "kernels/cuda/loss/cross_entropy.h"

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/long_sum.cuh"
#include "kernels/cuda/warps.cuh"

template <typename S> struct Rows {
  typedef Arithmetic<S> T;
  const S *scores;
  const int64_t *labels;
  const T *weight;
  T *normalizers;
  int64_t count, classes, ignored;
  T smoothing;
};

template <typename S> DEVICE Arithmetic<S> weight_of(const Rows<S> &rows, int64_t c) {
  return rows.weight ? rows.weight[c] : 1;
}

#define FOR_EACH_CLASS(c, rows) for (int64_t c = threadIdx.x; c < (rows).classes; c += blockDim.x)

// Calls `use(class, score)` for this thread's classes. Several are read before any is used, to hide latency.
template <typename S, typename Use> DEVICE void for_own_scores(const Rows<S> &rows, int64_t row, Use use) {
  enum { BATCH = 8 };
  const S *scores = rows.scores + row * rows.classes;
  for (int64_t first = threadIdx.x; first < rows.classes; first += (int64_t)BATCH * blockDim.x) {
    S values[BATCH];
#pragma unroll
    for (unsigned n = 0; n < BATCH; n++) {
      values[n] = first + (int64_t)n * blockDim.x < rows.classes ? scores[first + (int64_t)n * blockDim.x] : S{};
    }
#pragma unroll
    for (unsigned n = 0; n < BATCH; n++) {
      if (int64_t c = first + (int64_t)n * blockDim.x; c < rows.classes) {
        use(c, load(&values[n]));
      }
    }
  }
}

template <typename S> static __global__ void find_losses(Arithmetic<S> *losses, Rows<S> rows) {
  typedef Arithmetic<S> T;
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    int64_t label = rows.labels[row];
    const S *scores = rows.scores + row * rows.classes;
    bool counts = label_counts(label, rows.ignored, rows.classes);
    T largest = 0, log_sum = 0, all = 0;
    if (counts && rows.normalizers) {
      largest = -INFINITY;
      for_own_scores(rows, row, [&](int64_t, T score) { largest = math_max(largest, score); });
      largest = block_max(largest);
      LongSum<T> sum;
      for_own_scores(rows, row, [&](int64_t, T score) { sum += math_exp(score - largest); });
      log_sum = math_log(block_sum(sum.value()));
    }
    if (counts && rows.smoothing > 0) {
      LongSum<T> sum;
      for_own_scores(rows, row, [&](int64_t c, T score) { sum += (log_sum - (score - largest)) * weight_of(rows, c); });
      all = block_sum(sum.value());
    }
    if (threadIdx.x == 0) {
      T loss = counts ? (log_sum - (load(scores + label - 1) - largest)) * weight_of(rows, label - 1) : 0;
      losses[row] = (1 - rows.smoothing) * loss + rows.smoothing / (T)rows.classes * all;
      if (rows.normalizers) {
        rows.normalizers[2 * row] = largest;
        rows.normalizers[2 * row + 1] = log_sum;
      }
    }
  }
}

template <typename S> static __global__ void find_gradient(S *scores_grad, const Arithmetic<S> *grad, Rows<S> rows) {
  typedef Arithmetic<S> T;
  T total_weight = (T)rows.classes;
  if (rows.weight && rows.smoothing > 0) {
    LongSum<T> sum;
    FOR_EACH_CLASS(c, rows) { sum += rows.weight[c]; }
    total_weight = block_sum(sum.value());
  }
  for (int64_t row = blockIdx.x; row < rows.count; row += gridDim.x) {
    int64_t label = rows.labels[row], first = row * rows.classes;
    if (!label_counts(label, rows.ignored, rows.classes)) {
      FOR_EACH_CLASS(c, rows) { store(scores_grad + first + c, (T)0); }
      continue;
    }
    T on_label = grad[row] * (1 - rows.smoothing) * weight_of(rows, label - 1);
    T on_each = grad[row] * (rows.smoothing / (T)rows.classes), on_all = on_label + on_each * total_weight;
    T largest = rows.normalizers ? rows.normalizers[2 * row] : 0;
    T log_sum = rows.normalizers ? rows.normalizers[2 * row + 1] : 0;
    auto write = [&](int64_t c, T value) {
      value -= rows.smoothing > 0 ? on_each * weight_of(rows, c) : 0;
      store(scores_grad + first + c, c == label - 1 ? value - on_label : value);
    };
    if (rows.normalizers) {
      for_own_scores(rows, row, [&](int64_t c, T score) { write(c, on_all * math_exp(score - largest - log_sum)); });
    } else {
      FOR_EACH_CLASS(c, rows) { write(c, 0); }
    }
  }
}

template <typename S> static Rows<S> rows_of(const CrossEntropy *loss) {
  typedef Arithmetic<S> T;
  return {(const S *)loss->scores->data,
          (const int64_t *)loss->labels->data,
          loss->weight ? (const T *)loss->weight->data : NULL,
          loss->normalizers ? (T *)loss->normalizers->data : NULL,
          loss->scores->shape[0],
          loss->scores->shape[1],
          loss->ignored,
          (T)loss->smoothing};
}

static unsigned threads_for(int64_t classes) {
  enum { CLASSES_PER_WARP = 8 * WARP_THREADS, MOST_WARPS = 16 };
  return WARP_THREADS * (unsigned)lesser(divide_up(classes, CLASSES_PER_WARP), MOST_WARPS);
}

template <typename S> static void launch_forward(const Array *losses, const CrossEntropy *loss) {
  Rows<S> rows = rows_of<S>(loss);
  launch(find_losses<S>, blocks_for(rows.count, 1), threads_for(rows.classes), 0, (Arithmetic<S> *)losses->data, rows);
}

template <typename S>
static void launch_backward(const Array *scores_grad, const Array *grad, const CrossEntropy *loss) {
  Rows<S> rows = rows_of<S>(loss);
  launch(find_gradient<S>, blocks_for(rows.count, 1), threads_for(rows.classes), 0, (S *)scores_grad->data,
         (const Arithmetic<S> *)grad->data, rows);
}

void cuda_cross_entropy_forward(const Array *losses, const CrossEntropy *loss) {
  DISPATCH_REAL(loss->scores->dtype, launch_forward, losses, loss);
}

void cuda_cross_entropy_backward(const Array *scores_grad, const Array *grad, const CrossEntropy *loss) {
  DISPATCH_REAL(loss->scores->dtype, launch_backward, scores_grad, grad, loss);
}
