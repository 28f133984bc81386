// An IndexedMatmul, by tiles of sums that stay in registers.

enum { TILE_ROWS = 6, NARROW_TILE_ROWS = 8, LINE_FLOATS = 16 };

// Makes the compiler keep a pointer as it is. Otherwise it splits it into terms, and adds them again in the inner loop.
#define KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer))

typedef struct Fetch {
  const float *next;
  int64_t step;
} Fetch;

// What one tile fetches: at most a cache line for each step of its depth.
INLINE Fetch take_upcoming(IndexedMatmul *product) {
  PrefetchRows *upcoming = &product->upcoming;
  if (upcoming->rows <= 0) {
    return (Fetch){product->right, 0};
  }
  Fetch fetch = {upcoming->row + upcoming->fetched, LINE_FLOATS};
  int64_t left = upcoming->length - upcoming->fetched;
  if (left > product->depth * LINE_FLOATS) {
    upcoming->fetched += product->depth * LINE_FLOATS;
    return fetch;
  }
  fetch.step = (int32_t)left / (int32_t)product->depth;
  upcoming->fetched = 0;
  upcoming->row += --upcoming->rows > 0 ? upcoming->stride : 0;
  return fetch;
}

INLINE void multiply_tile(IndexedMatmul *product, int64_t row, int64_t column, int rows, int vectors) {
  Vector sums[NARROW_TILE_ROWS][TILE_VECTORS];
  const float *left[NARROW_TILE_ROWS], *right = product->right + column;
  const int64_t *left_columns = product->left_columns + product->depth,
                *right_rows = product->right_rows + product->depth;
  Fetch fetch = take_upcoming(product);
  UNROLLED for (int r = 0; r < rows; r++) {
    left[r] = product->left + product->left_rows[row + r];
    KEEP_IN_REGISTER(left[r]);
    UNROLLED for (int v = 0; v < vectors; v++) { sums[r][v] = VECTOR(setzero)(); }
  }
  KEEP_IN_REGISTER(right);
  KEEP_IN_REGISTER(left_columns);
  KEEP_IN_REGISTER(right_rows);
  for (int64_t k = -product->depth; k < 0; k++, fetch.next += fetch.step) {
    const float *right_row = right + right_rows[k];
    KEEP_IN_REGISTER(right_row);
    Vector factors[TILE_VECTORS];
    __builtin_prefetch(fetch.next, 0, 2);
    UNROLLED for (int v = 0; v < vectors; v++) { factors[v] = VECTOR(loadu)(right_row + v * LANES); }
    UNROLLED for (int r = 0; r < rows; r++) {
      Vector value = VECTOR(set1)(left[r][left_columns[k]]);
      UNROLLED for (int v = 0; v < vectors; v++) { sums[r][v] = VECTOR(fmadd)(value, factors[v], sums[r][v]); }
    }
  }
  // What was there is added last, because short sums lose fewer digits than one long one.
  float *first = product->output + column;
  const int64_t *output_rows = product->output_rows + row;
  const float *bias = product->bias ? product->bias + column : NULL;
  bool accumulate = product->accumulate;
  UNROLLED for (int r = 0; r < rows; r++) {
    float *output = first + output_rows[r];
    const float *addend = accumulate ? output : bias;
    if (addend) {
      UNROLLED for (int v = 0; v < vectors; v++) { sums[r][v] += VECTOR(loadu)(addend + v * LANES); }
    }
    UNROLLED for (int v = 0; v < vectors; v++) { VECTOR(storeu)(output + v * LANES, sums[r][v]); }
  }
}

// It needs every integer register, so it must not share them with the loops around it.
TARGET __attribute__((noinline)) static void multiply_tall_tile(IndexedMatmul *product, int64_t row, int64_t column) {
  multiply_tile(product, row, column, NARROW_TILE_ROWS, TILE_VECTORS / 2);
}

// The last rows are shared between tiles of four or more where they can be, because a lower tile waits for its sums.
INLINE void multiply_strip(IndexedMatmul *product, int64_t column, int vectors) {
  int most = vectors == TILE_VECTORS / 2 ? NARROW_TILE_ROWS : TILE_ROWS;
  int64_t row = 0, rows = product->rows;
  for (; rows - row >= most + 4 || rows - row == most; row += most) {
    if (most == NARROW_TILE_ROWS) {
      multiply_tall_tile(product, row, column);
    } else {
      multiply_tile(product, row, column, TILE_ROWS, vectors);
    }
  }
  while (row < rows) {
    int64_t left = rows - row, count = left <= 5 ? left : left >= 9 ? 5 : 4;
    if (count == 5) {
      multiply_tile(product, row, column, 5, vectors);
    } else if (count == 4) {
      multiply_tile(product, row, column, 4, vectors);
    } else if (count == 3) {
      multiply_tile(product, row, column, 3, vectors);
    } else if (count == 2) {
      multiply_tile(product, row, column, 2, vectors);
    } else {
      multiply_tile(product, row, column, 1, vectors);
    }
    row += count;
  }
}

TARGET static void multiply(IndexedMatmul *product) {
  int64_t column = 0;
  for (; column + TILE_VECTORS * LANES <= product->columns; column += TILE_VECTORS * LANES) {
    multiply_strip(product, column, TILE_VECTORS);
  }
  if (TILE_VECTORS * LANES > CHANNEL_STEP) {
    if (column + 2 * LANES <= product->columns) {
      multiply_strip(product, column, 2);
      column += 2 * LANES;
    }
    if (column < product->columns) {
      multiply_strip(product, column, 1);
    }
  }
}
