// The loops of products.c, for the element type T.
#define WIDTH ((int)(PANEL_BYTES / sizeof(T)))

ALWAYS_INLINE void TYPED(pack_panel)(T *restrict panel, const T *source, const Array *right, int64_t depth,
                                     int64_t columns) {
  int64_t row_stride = right->stride[1], column_stride = right->stride[2];
  if (columns == WIDTH && column_stride == 1) {
    for (int64_t k = 0; k < depth; k++) {
      memcpy(panel + k * WIDTH, source + k * row_stride, PANEL_BYTES);
    }
    return;
  }
  if (columns < WIDTH) {
    memset(panel, 0, depth * PANEL_BYTES);
  }
  for (int64_t j = 0; j < columns; j++) {
    for (int64_t k = 0; k < depth; k++) {
      panel[k * WIDTH + j] = source[k * row_stride + j * column_stride];
    }
  }
}

// A short tile repeats its last row.
ALWAYS_INLINE void TYPED(multiply_tile)(T sums[restrict TILE_ROWS][WIDTH], const T *source, const Array *left,
                                        int64_t rows, const T *panel, int64_t depth) {
  const T *row[TILE_ROWS];
  for (int i = 0; i < TILE_ROWS; i++) {
    row[i] = source + smaller(i, rows - 1) * left->stride[1];
  }
  T tile[TILE_ROWS][WIDTH] = {{0}};
  for (int64_t k = 0, step = left->stride[2]; k < depth; k++) {
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) {
      T factor = row[i][k * step];
#pragma omp simd
      for (int j = 0; j < WIDTH; j++) {
        tile[i][j] += factor * panel[k * WIDTH + j];
      }
    }
  }
  memcpy(sums, tile, sizeof tile);
}

ALWAYS_INLINE void TYPED(store_row)(T *restrict row, const T *sums, int64_t columns, bool accumulate) {
#pragma omp simd
  for (int64_t j = 0; j < columns; j++) {
    row[j] = accumulate ? row[j] + sums[j] : sums[j];
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(multiply_blocks)(void *context, int64_t begin, int64_t end) {
  const Product *product = context;
  const Array *output = product->output, *left = product->left, *right = product->right;
  _Alignas(PANEL_BYTES) T panel[PANEL_DEPTH * WIDTH], sums[TILE_ROWS][WIDTH];
  for (int64_t block = begin; block < end; block++) {
    int64_t column = block % product->panels * WIDTH, columns = smaller(output->shape[2] - column, WIDTH);
    int64_t first_row = block / product->panels % product->row_blocks * BLOCK_ROWS;
    int64_t end_row = smaller(first_row + BLOCK_ROWS, output->shape[1]);
    int64_t batch = block / product->panels / product->row_blocks;
    const T *lefts = (const T *)left->data + batch * left->stride[0];
    const T *rights = (const T *)right->data + batch * right->stride[0] + column * right->stride[2];
    T *results = (T *)output->data + batch * output->stride[0] + column;
    for (int64_t k = 0; k < left->shape[2]; k += PANEL_DEPTH) {
      int64_t depth = smaller(left->shape[2] - k, PANEL_DEPTH);
      TYPED(pack_panel)(panel, rights + k * right->stride[1], right, depth, columns);
      for (int64_t row = first_row; row < end_row; row += TILE_ROWS) {
        int64_t rows = smaller(end_row - row, TILE_ROWS);
        TYPED(multiply_tile)(sums, lefts + row * left->stride[1] + k * left->stride[2], left, rows, panel, depth);
        for (int64_t i = 0; i < rows; i++) {
          TYPED(store_row)(results + (row + i) * output->stride[1], sums[i], columns, product->accumulate || k > 0);
        }
      }
    }
  }
}

#undef WIDTH
