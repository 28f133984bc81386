// The loops of attention.c, for the element type T.
#include "kernels/cpu/exponentials.inc"

// Turns one query's products into scores. Hidden keys get -infinity, so that the loops after it have whole vectors.
ALWAYS_INLINE void TYPED(score)(T *scores, const Attention *attention, const Block *block, int64_t query) {
  const Array *mask = attention->mask;
  int64_t keys = block->keys;
  T scale = (T)attention->scale;
  for (int64_t i = 0; i < keys; i++) {
    scores[i] *= scale;
  }
  if (mask && mask->dtype == DTYPE_BOOL) {
    const uint8_t *shown = row_of(mask, block->batch, block->head, query);
    for (int64_t i = 0, step = mask->stride[3]; i < keys; i++) {
      scores[i] = shown[i * step] ? scores[i] : -INFINITY;
    }
  } else if (mask) {
    const T *added = row_of(mask, block->batch, block->head, query);
    for (int64_t i = 0, step = mask->stride[3]; i < keys; i++) {
      scores[i] += added[i * step];
    }
  }
  for (int64_t i = query + 1; attention->is_causal && i < keys; i++) {
    scores[i] = -INFINITY;
  }
}

// Turns products into weights, and writes the statistics.
VECTORISED static void TYPED(weigh)(const Array *weights, const Attention *attention, const Block *block) {
  int64_t keys = block->keys;
  for (int64_t row = 0, query = block->first; row < block->queries; row++, query++) {
    T *scores = (T *)weights->data + row * weights->stride[1];
    T *statistics = row_of(attention->statistics, block->batch, block->head, query);
    const T *dropout = attention->dropout ? row_of(attention->dropout, block->batch, block->head, query) : NULL;
    TYPED(score)(scores, attention, block, query);
    T largest = TYPED(largest_of)(scores, keys);
    statistics[0] = largest == -INFINITY ? 0 : largest;
    double total = TYPED(exponentiate)(scores, scores, statistics[0], keys);
    T share = statistics[1] = total == 0 ? 0 : (T)(1 / total);
#pragma omp simd
    for (int64_t i = 0; i < keys; i++) {
      scores[i] *= share * (dropout ? dropout[i] : 1);
    }
  }
}

// Turns products into weights again, and the weights' gradients in `slopes` into those of the products.
VECTORISED static void TYPED(reweigh)(const Array *weights, const Array *slopes, const Attention *attention,
                                      const Block *block) {
  int64_t keys = block->keys;
  for (int64_t row = 0, query = block->first; row < block->queries; row++, query++) {
    T *scores = (T *)weights->data + row * weights->stride[1], *grads = (T *)slopes->data + row * slopes->stride[1];
    const T *statistics = row_of(attention->statistics, block->batch, block->head, query);
    const T *dropout = attention->dropout ? row_of(attention->dropout, block->batch, block->head, query) : NULL;
    T largest = statistics[0], share = statistics[1], scale = (T)attention->scale, expected = 0;
    TYPED(score)(scores, attention, block, query);
    for (int64_t i = 0; dropout && i < keys; i++) {
      grads[i] *= dropout[i];
    }
#pragma omp simd reduction(+ : expected)
    for (int64_t i = 0; i < keys; i++) {
      scores[i] = math_exp(scores[i] - largest) * share;
      expected += scores[i] * grads[i];
    }
#pragma omp simd
    for (int64_t i = 0; i < keys; i++) {
      grads[i] = scores[i] * (grads[i] - expected) * scale;
    }
    for (int64_t i = 0; dropout && i < keys; i++) {
      scores[i] *= dropout[i];
    }
  }
}
