// The loops of matmul_tiles.c, for the element type T and tiles that are TILE_VECTORS vectors of VECTOR_BYTES wide.
// ADD_PRODUCTS multiplies a vector by one element, and adds that to a vector of sums.
#define LANES ((int)(VECTOR_BYTES / sizeof(T)))
#define WIDTH (TILE_VECTORS * LANES)
#define Vector NAMED(Vector)

typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));

// ---- Multiplying. `rows` and `vectors` are constants, so the sums stay in registers. ----

TARGET ALWAYS_INLINE void NAMED(add_step)(Vector sums[TILE_ROWS][TILE_VECTORS], Cursor *at, int rows, int vectors) {
  Vector factors[TILE_VECTORS];
#pragma GCC unroll 4
  for (int j = 0; j < vectors; j++) {
    factors[j] = ((const Vector *)at->panel)[j];
    if (j * VECTOR_BYTES % CACHE_LINE_BYTES == 0) {
      __builtin_prefetch(at->panel + PANEL_LEAD_BYTES + j * VECTOR_BYTES);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < rows; i++) {
    T factor = *(const T *)((i < 3 ? at->upper : at->lower) + i % 3 * at->row_stride);
#pragma GCC unroll 4
    for (int j = 0; j < vectors; j++) {
      Vector sum = ADD_PRODUCTS(sums[i][j], factor, factors[j]);
      PIN(sum);
      sums[i][j] = sum;
    }
  }
  advance(at);
}

TARGET __attribute__((noinline)) static void NAMED(store_narrow)(const MatmulTile *tile, int64_t column,
                                                                 const T *sums) {
  for (int64_t i = 0; i < tile->rows; i++, sums += WIDTH) {
    T *output = (T *)(tile->output.data + i * tile->output.row_stride) + column;
    const T *addend = tile->addend.data ? (const T *)(tile->addend.data + i * tile->addend.row_stride) + column : NULL;
#pragma omp simd
    for (int64_t j = 0; j < tile->columns - column; j++) {
      output[j] = addend ? sums[j] + addend[j] : sums[j];
    }
  }
}

TARGET ALWAYS_INLINE void NAMED(store_sums)(const MatmulTile *tile, int64_t column,
                                            Vector sums[TILE_ROWS][TILE_VECTORS], int rows, int vectors) {
  Vector narrow[TILE_ROWS][TILE_VECTORS];
  bool is_narrow = tile->columns - column < vectors * LANES;
  Strided output = tile->output, addend = tile->addend;
  output.data += column * sizeof(T);
  output = is_narrow ? (Strided){(char *)narrow, sizeof *narrow, 0} : output;
  if (addend.data && !is_narrow) {
    addend.data += column * sizeof(T);
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++, addend.data += addend.row_stride) {
      HIDE(addend.data);
#pragma GCC unroll 4
      for (int j = 0; j < vectors; j++) {
        sums[i][j] += ((const Vector *)addend.data)[j];
      }
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < rows; i++, output.data += output.row_stride) {
    HIDE(output.data);
#pragma GCC unroll 4
    for (int j = 0; j < vectors; j++) {
      ((Vector *)output.data)[j] = sums[i][j];
    }
  }
  if (is_narrow) {
    NAMED(store_narrow)(tile, column, (const T *)narrow);
  }
}

TARGET ALWAYS_INLINE void NAMED(multiply_tile)(MatmulTile *tile, int64_t column, int rows, int vectors) {
  Vector sums[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; i++) {
    sums[i / vectors][i % vectors] = (Vector){0};
  }
  Cursor at = cursor_of(tile, (uint64_t)column / WIDTH);
  Prefetch output =
      prefetch_of(tile->output.data + column * sizeof(T), rows, vectors * VECTOR_BYTES, tile->output.row_stride);
  output.pace = OUTPUT_PACE;
  // A line for each row is few enough to ask for at once. A shallow tile ends before it comes, so it asks ahead too.
  bool is_paced = WIDTH * sizeof(T) > CACHE_LINE_BYTES;
  if (!is_paced && !tile->has_output_near) {
    fetch_run_ends(output, rows, 0);
    if (tile->depth < SHALLOW_STEPS) {
      fetch_run_ends(output, rows, OUTPUT_LEAD_BYTES);
    }
  }
  Fetcher fetcher = fetcher_of(is_paced && !tile->has_output_near ? &output : &tile->prefetch);
  // One loop, and not unrolled: between copies of it, GCC moves the sums from register to register.
  for (const char *end = at.panel + tile->depth * at.panel_step; at.panel != end;) {
    fetch_some(&fetcher, &tile->prefetch);
    NAMED(add_step)(sums, &at, rows, vectors);
  }
  // Or the registers that the stores prefer would reach into the loop.
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; i++) {
    Vector sum = sums[i / vectors][i % vectors];
    PIN(sum);
    sums[i / vectors][i % vectors] = sum;
  }
  fetcher.source->next = fetcher.pace > 0 ? fetcher.next : fetcher.source->next;
  NAMED(store_sums)(tile, column, sums, rows, vectors);
}

// The tiles from `column` on, which are all of one shape. A function for each shape, since the compiler assigns
// registers worse in one large one.
#define SHAPE(rows, vectors) \
  TILE_OPTIONS TARGET static void NAMED(multiply_##rows##_by_##vectors)(MatmulTile * tile, int64_t column, \
                                                                        int64_t end) { \
    do { \
      HIDE(tile); \
      NAMED(multiply_tile)(tile, column, rows, vectors); \
    } while ((vectors) == TILE_VECTORS && (column += WIDTH) < end); \
  }
#define ENTRY(rows, vectors) [(vectors)-1][(rows)-1] = NAMED(multiply_##rows##_by_##vectors),
#define EACH_HEIGHT(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if TILE_VECTORS == 4
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

EACH_SHAPE(SHAPE)

static void NAMED(multiply)(MatmulTile *tile) {
  static void (*const shapes[TILE_VECTORS][TILE_ROWS])(MatmulTile *, int64_t, int64_t) = {EACH_SHAPE(ENTRY)};
  uint64_t vectors = ((uint64_t)tile->columns + LANES - 1) / LANES, spare = vectors % TILE_VECTORS;
  int64_t end = (int64_t)(vectors - spare) * LANES;
  if (end > 0) {
    shapes[TILE_VECTORS - 1][tile->rows - 1](tile, 0, end);
  }
  if (spare > 0) {
    shapes[spare - 1][tile->rows - 1](tile, end, tile->columns);
  }
}

// ---- Packing ----

// Interleaves the halves of two vectors that begin at lane `start`.
TARGET ALWAYS_INLINE Vector NAMED(interleave)(Vector first, Vector second, int start) {
#ifdef __clang__
  Vector mixed = first;
  for (int lane = 0; lane < LANES; lane++) {
    mixed[lane] = (lane % 2 ? second : first)[start + lane / 2];
  }
  return mixed;
#else
  __typeof__(_Generic((T)0, float
                      : (int32_t)0, default
                      : (int64_t)0)) __attribute__((vector_size(VECTOR_BYTES))) order = {0};
#pragma GCC unroll 16
  for (int lane = 0; lane < LANES; lane++) {
    order[lane] = lane % 2 * LANES + start + lane / 2;
  }
  return __builtin_shuffle(first, second, order);
#endif
}

// Turns LANES elements of `columns` contiguous columns into rows of a panel. Spare lanes repeat the last column.
TARGET ALWAYS_INLINE void NAMED(transpose_square)(T *panel, const char *source, int64_t stride, int64_t columns) {
  Vector square[LANES], mixed[LANES];
#pragma GCC unroll 16
  for (int i = 0; i < LANES; i++) {
    square[i] = *(const Vector *)source;
    source += i + 1 < columns ? stride : 0;
    HIDE(source);
  }
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(LANES); round++) {
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) {
      mixed[i] = NAMED(interleave)(square[i / 2], square[(i + LANES) / 2], i % 2 * LANES / 2);
    }
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) {
      square[i] = mixed[i];
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < LANES; i++) {
    *(Vector *)(panel + i * WIDTH) = square[i];
  }
}

// One vector's width of a panel.
TARGET ALWAYS_INLINE void NAMED(pack_strip)(T *panel, Strided right, int64_t depth, int64_t columns) {
  int64_t k = 0;
  for (; right.row_stride == sizeof(T) && k + LANES <= depth; k += LANES) {
    NAMED(transpose_square)(panel + k * WIDTH, right.data + k * sizeof(T), right.column_stride, columns);
  }
  for (; k < depth; k++) {
    *(Vector *)(panel + k * WIDTH) = (Vector){0};
    for (int64_t j = 0; j < columns; j++) {
      panel[k * WIDTH + j] = *(const T *)(right.data + k * right.row_stride + j * right.column_stride);
    }
  }
}

TARGET static void NAMED(pack_panel)(void *memory, Strided right, int64_t depth, int64_t columns) {
  T *panel = memory;
  int64_t copied = right.column_stride == sizeof(T) ? columns / LANES : 0;
  for (int64_t k = 0; copied > 0 && k < depth; k++) {
#pragma GCC unroll 4
    for (int j = 0; j < TILE_VECTORS; j++) {
      if (j < copied) {
        ((Vector *)(panel + k * WIDTH))[j] = ((const Vector *)(right.data + k * right.row_stride))[j];
      }
    }
  }
  for (int64_t column = copied * LANES; column < columns; column += LANES) {
    Strided strip = {right.data + column * right.column_stride, right.row_stride, right.column_stride};
    NAMED(pack_strip)(panel + column, strip, depth, smaller(columns - column, LANES));
  }
}

// Whole vectors are quicker to move than TILE_ROWS elements. What is too much falls on the tile's next column.
TARGET ALWAYS_INLINE void NAMED(pack_column)(T *place, const T *column, int64_t rows, int64_t tile_stride) {
  int64_t row = 0;
#pragma GCC unroll 4
  for (; row + MOVED_ROWS <= rows; row += TILE_ROWS, place += tile_stride) {
    memcpy(place, column + row, MOVED_ROWS * sizeof(T));
  }
  if (row + TILE_ROWS <= rows) {
    memcpy(place, column + row, TILE_ROWS * sizeof(T));
    row += TILE_ROWS;
    place += tile_stride;
  }
#pragma GCC unroll 6
  for (int i = 0; i < TILE_ROWS - 1; i++) {
    if (row + i < rows) {
      place[i] = column[row + i];
    }
  }
}

TARGET static void NAMED(read_left)(void *tiles, void *sums, Strided left, int64_t rows, int64_t depth,
                                    bool accumulate) {
  _Alignas(CACHE_LINE_BYTES) T part[rows];
  memset(part, 0, sizeof part);
  for (int64_t k = 0; k < depth; k++) {
    const T *column = (const T *)(left.data + k * left.column_stride);
    for (int64_t row = 0; row < rows; row += CACHE_LINE_BYTES / sizeof(T)) {
      __builtin_prefetch((const char *)(column + row) + LEFT_LEAD * left.column_stride);
    }
    if (tiles) {
      NAMED(pack_column)((T *)tiles + k * TILE_ROWS, column, rows, packed_tile_columns(depth) * TILE_ROWS);
    }
    int64_t row = 0;
    for (; sums && row + LANES <= rows; row += LANES) {
      *(Vector *)(part + row) += *(const Vector *)(column + row);
    }
    for (; sums && row < rows; row++) {
      part[row] += column[row];
    }
  }
  for (int64_t row = 0; sums && row < rows; row++) {
    ((T *)sums)[row] = accumulate ? ((T *)sums)[row] + part[row] : part[row];
  }
}

static const TileKernels NAMED(kernels) = {sizeof(T),         LANES,           WIDTH, IS_PAIRED, NAMED(multiply),
                                           NAMED(pack_panel), NAMED(read_left)};

#undef LANES
#undef WIDTH
#undef Vector
#undef SHAPE
#undef ENTRY
#undef EACH_HEIGHT
#undef EACH_SHAPE
