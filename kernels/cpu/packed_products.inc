// The loops of packed_products.c, for the element type T.
#define WIDTH ((int)(PANEL_BYTES / sizeof(T)))

static void TYPED(pack_panels)(void *context, int64_t begin, int64_t end) {
  const Packing *packing = context;
  const Array *matrix = packing->matrix;
  for (int64_t index = begin; index < end; index++) {
    T *restrict panel = (T *)packing->panels + index * matrix->shape[1] * WIDTH;
    const T *source = (const T *)matrix->data + index * WIDTH * matrix->stride[2];
    int64_t columns = smaller(matrix->shape[2] - index * WIDTH, WIDTH);
    if (columns < WIDTH) {
      memset(panel, 0, matrix->shape[1] * PANEL_BYTES);
    }
    for (int64_t k = 0; k < matrix->shape[1]; k++) {
      for (int64_t j = 0; j < columns; j++) {
        panel[k * WIDTH + j] = source[k * matrix->stride[1] + j * matrix->stride[2]];
      }
    }
  }
}

// `height` is a constant, so the sums stay in registers.
ALWAYS_INLINE void TYPED(multiply_tile)(const Product *product, int64_t row, int64_t index, int height) {
  int64_t depth = product->right->depth, columns = product->right->columns;
  const T *panel = (const T *)product->right->panels + index * depth * WIDTH;
  const T *left = (const T *)product->left + row * depth;
  T tile[TALL_TILE][WIDTH] = {{0}}, sums[TALL_TILE][WIDTH];
  for (int64_t k = 0; k < depth; k++) {
#pragma GCC unroll 8
    for (int i = 0; i < height; i++) {
      T factor = left[i * depth + k];
#pragma omp simd
      for (int j = 0; j < WIDTH; j++) {
        tile[i][j] += factor * panel[k * WIDTH + j];
      }
    }
  }
  memcpy(sums, tile, (size_t)height * PANEL_BYTES);
  int64_t width = smaller(columns - index * WIDTH, WIDTH);
  bool accumulate = product->accumulate;
  for (int i = 0; i < height; i++) {
    T *output = (T *)product->output + (row + i) * columns + index * WIDTH;
#pragma omp simd
    for (int64_t j = 0; j < width; j++) {
      output[j] = accumulate ? output[j] + sums[i][j] : sums[i][j];
    }
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(multiply_panels)(void *context, int64_t begin, int64_t end) {
  const Product *product = context;
  for (int64_t done = 0; done < end - begin; done++) {
    int64_t index = product->right->runs_backwards ? end - 1 - done : begin + done, row = 0;
    for (; product->has_wide_registers && row + TALL_TILE <= product->rows; row += TALL_TILE) {
      TYPED(multiply_tile)(product, row, index, TALL_TILE);
    }
    for (; row + SHORT_TILE <= product->rows; row += SHORT_TILE) {
      TYPED(multiply_tile)(product, row, index, SHORT_TILE);
    }
    for (; row < product->rows; row++) {
      TYPED(multiply_tile)(product, row, index, 1);
    }
  }
}

#undef WIDTH
