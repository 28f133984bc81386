// The loops of attention.c, for the element type T. They run on into the padding, so that they have whole vectors.
// Each pass takes all rows before the next starts, which lets the processor overlap the rows.
#include "kernels/cpu/lanes.inc"

ALWAYS_INLINE int64_t TYPED(padded_keys)(const Block *block) { return ceil_div(block->keys, LANES) * LANES; }

ALWAYS_INLINE T *TYPED(matrix_row)(const Tile *matrix, int64_t row) {
  return (T *)matrix->data + row * matrix->row_stride;
}

// Scales a row, and gives `filler` to all that lies after the keys that its query may see.
ALWAYS_INLINE void TYPED(scale_visible)(T *values, T scale, T filler, const Attention *attention, const Block *block,
                                        int64_t query) {
  int64_t visible = attention->is_causal ? smaller(query + 1, block->keys) : block->keys;
  for (int64_t first = 0; first < TYPED(padded_keys)(block); first += LANES) {
    int shown = (int)smaller(visible - first, LANES);
#pragma omp simd
    for (int i = 0; i < LANES; i++) {
      values[first + i] = i < shown ? values[first + i] * scale : filler;
    }
  }
}

ALWAYS_INLINE void TYPED(apply_mask)(T *scores, const void *row, DType dtype, int64_t step, int64_t keys) {
  if (dtype == DTYPE_BOOL) {
    for (int64_t i = 0; i < keys; i++) {
      scores[i] = ((const uint8_t *)row)[i * step] ? scores[i] : -INFINITY;
    }
  } else {
    for (int64_t i = 0; i < keys; i++) {
      scores[i] += ((const T *)row)[i * step];
    }
  }
}

// Turns products into scores. Hidden keys get -infinity.
VECTORISED static void TYPED(score)(const Tile *products, const Attention *attention, const Block *block) {
  const Array *mask = attention->mask;
  for (int64_t row = 0, query = block->first; row < block->queries; row++, query++) {
    T *scores = TYPED(matrix_row)(products, row);
    TYPED(scale_visible)(scores, (T)attention->scale, -INFINITY, attention, block, query);
    if (mask) {
      TYPED(apply_mask)
      (scores, row_of(mask, block->batch, block->head, query), mask->dtype, mask->stride[3], block->keys);
    }
  }
}

VECTORISED static void TYPED(drop_out)(const Tile *matrix, const Workspace *space, const Block *block) {
  for (int64_t row = 0; space->factors.data && row < block->queries; row++) {
    const T *factors = (const T *)space->factors.data + row * block->keys;
    T *values = TYPED(matrix_row)(matrix, row);
#pragma omp simd
    for (int64_t i = 0; i < block->keys; i++) {
      values[i] *= factors[i];
    }
  }
}

// Turns products into weights, and writes the statistics.
CLAMPED_MULTIPLY_ADD VECTORISED static void TYPED(softmax_rows)(const Workspace *space, const Attention *attention,
                                                                const Block *block) {
  const Tile *weights = &space->weights;
  int64_t keys = TYPED(padded_keys)(block);
  T(*statistics)[2] = row_of(attention->statistics, block->batch, block->head, block->first);
  TYPED(score)(weights, attention, block);
  for (int64_t row = 0; row < block->queries; row++) {
    T largest = TYPED(largest_of)(TYPED(matrix_row)(weights, row), keys);
    statistics[row][0] = largest == -INFINITY ? 0 : largest;
  }
  for (int64_t row = 0; row < block->queries; row++) {
    T *scores = TYPED(matrix_row)(weights, row), largest = statistics[row][0], sums[LANES] = {0};
    for (int64_t first = 0; first < keys; first += LANES) {
#pragma omp simd
      for (int i = 0; i < LANES; i++) {
        scores[first + i] = math_flushed_exp(scores[first + i] - largest);
        sums[i] += scores[first + i];
      }
    }
    T total = TYPED(sum_of_lanes)(sums);
    statistics[row][1] = total == 0 ? 0 : 1 / total;
  }
  for (int64_t row = 0; row < block->queries; row++) {
    T *scores = TYPED(matrix_row)(weights, row), share = statistics[row][1];
#pragma omp simd
    for (int64_t i = 0; i < keys; i++) {
      scores[i] *= share;
    }
  }
  TYPED(drop_out)(weights, space, block);
}

// Turns products into weights again, and the weights' gradients in `weight_grads` into those of the products.
CLAMPED_MULTIPLY_ADD VECTORISED static void
TYPED(softmax_backward_rows)(const Workspace *space, const Attention *attention, const Block *block) {
  int64_t keys = TYPED(padded_keys)(block);
  T(*statistics)[2] = row_of(attention->statistics, block->batch, block->head, block->first);
  T expected[LARGE_BLOCK];
  TYPED(score)(&space->weights, attention, block);
  TYPED(drop_out)(&space->weight_grads, space, block);
  for (int64_t row = 0; row < block->queries; row++) {
    T *scores = TYPED(matrix_row)(&space->weights, row), *grads = TYPED(matrix_row)(&space->weight_grads, row);
    T largest = statistics[row][0], share = statistics[row][1], sums[LANES] = {0};
    TYPED(scale_visible)(grads, (T)attention->scale, 0, attention, block, block->first + row);
    for (int64_t first = 0; first < keys; first += LANES) {
#pragma omp simd
      for (int i = 0; i < LANES; i++) {
        scores[first + i] = math_flushed_exp(scores[first + i] - largest) * share;
        sums[i] += scores[first + i] * grads[first + i];
      }
    }
    expected[row] = TYPED(sum_of_lanes)(sums);
  }
  for (int64_t row = 0; row < block->queries; row++) {
    T *scores = TYPED(matrix_row)(&space->weights, row), *grads = TYPED(matrix_row)(&space->weight_grads, row);
#pragma omp simd
    for (int64_t i = 0; i < keys; i++) {
      grads[i] = scores[i] * (grads[i] - expected[row]);
    }
  }
  TYPED(drop_out)(&space->weights, space, block);
}
