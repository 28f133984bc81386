// The loops of padded_products.c, for the element type T. A tile's height and width are constants, so that its sums
// stay in registers.

ALWAYS_INLINE void TYPED(multiply_tile)(const Product *product, int64_t row, int64_t column, int64_t first, int height,
                                        int width) {
  const T *left = (const T *)product->left.data + row * product->left.row_stride + first * product->left.stride;
  const T *right = (const T *)product->right.data + first * product->right.row_stride + column;
  T *output = (T *)product->output.data + row * product->output.row_stride + column;
  T sums[TILE_ROWS][TILE_BYTES / sizeof(T)];
  bool adds = product->accumulate || first > 0;
#pragma GCC unroll 8
  for (int i = 0; i < height; i++) {
#pragma omp simd
    for (int j = 0; j < width; j++) {
      sums[i][j] = 0;
    }
  }
  int64_t steps = smaller(product->depth - first, PANEL_DEPTH);
  do {
    if (steps % STEPS_PER_PREFETCH == 0) {
      prefetch_row(product->upcoming);
    }
#pragma GCC unroll 8
    for (int i = 0; i < height; i++) {
      T factor = left[i * product->left.row_stride];
#pragma omp simd
      for (int j = 0; j < width; j++) {
        sums[i][j] += factor * right[j];
      }
    }
    left += product->left.stride;
    right += product->right.row_stride;
  } while (--steps > 0);
#pragma GCC unroll 8
  for (int i = 0; i < height; i++, output += product->output.row_stride) {
#pragma omp simd
    for (int j = 0; j < width; j++) {
      output[j] = adds ? output[j] + sums[i][j] : sums[i][j];
    }
  }
}

ALWAYS_INLINE void TYPED(multiply_tiles)(Product product, int height, int width) {
  for (int64_t first = 0; first < product.depth; first += PANEL_DEPTH) {
    for (int64_t column = 0; column < product.columns; column += width) {
      for (int64_t row = 0; row < product.rows; row += height) {
        TYPED(multiply_tile)(&product, row, column, first, height, width);
      }
    }
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(multiply_wide)(const Product *product) {
  TYPED(multiply_tiles)(*product, TILE_ROWS, TILE_BYTES / sizeof(T));
}

MULTIPLY_ADD VECTORISED static void TYPED(multiply_narrow)(const Product *product) {
  TYPED(multiply_tiles)(*product, TILE_ROWS / 2, TILE_BYTES / 2 / sizeof(T));
}
