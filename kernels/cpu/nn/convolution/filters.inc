// Moves a FilterBlock between the weight and its matrices.

// Transposes the 4 x 4 floats that four vectors hold in each quad.
INLINE void transpose_quads(Vector vectors[4]) {
  Vector low[2] = {VECTOR(unpacklo)(vectors[0], vectors[1]), VECTOR(unpacklo)(vectors[2], vectors[3])};
  Vector high[2] = {VECTOR(unpackhi)(vectors[0], vectors[1]), VECTOR(unpackhi)(vectors[2], vectors[3])};
  vectors[0] = VECTOR(shuffle)(low[0], low[1], 0x44);
  vectors[1] = VECTOR(shuffle)(low[0], low[1], 0xEE);
  vectors[2] = VECTOR(shuffle)(high[0], high[1], 0x44);
  vectors[3] = VECTOR(shuffle)(high[0], high[1], 0xEE);
}

// Lane `l` of vector `i` becomes from[l * stride + i].
INLINE void load_transposed(Vector vectors[4], const float *from, int64_t stride, bool rounds) {
  UNROLLED for (int i = 0; i < 4; i++) { vectors[i] = rounded_if(rounds, load_quads(from + i * stride, 4 * stride)); }
  transpose_quads(vectors);
}

// A column's rows and taps are adjacent in the weight.
INLINE void unpack_columns(FilterBlock block) {
  for (int64_t column = 0; column < block.columns; column += LANES) {
    float *row = block.matrices + column;
    for (int64_t at = 0, tap = 0; at < block.rows * block.taps; at += 4) {
      Vector vectors[4];
      load_transposed(vectors, block.weight + column * block.column_stride + at, block.column_stride, block.rounds);
      UNROLLED for (int i = 0; i < 4; i++) {
        VECTOR(storeu)(row + tap * block.matrix_stride, vectors[i]);
        if (++tap == block.taps) {
          tap = 0;
          row += block.columns;
        }
      }
    }
  }
}

// Moves the taps of LANES adjacent filters. The last quad of a filter may overlap the one before.
INLINE void move_taps(float *filters, float *matrices, int64_t matrix_stride, int64_t taps, bool packs, bool rounds) {
  if (taps == 1) {
    VECTOR(storeu)(packs ? filters : matrices, rounded_if(rounds, VECTOR(loadu)(packs ? matrices : filters)));
    return;
  }
  for (int64_t tap = 0; taps < 4 && tap < taps; tap++) {
    for (int lane = 0; lane < LANES; lane++) {
      float *packed = filters + lane * taps + tap, *unpacked = matrices + tap * matrix_stride + lane;
      *(packs ? packed : unpacked) = *(packs ? unpacked : packed);
    }
    if (rounds) {
      VECTOR(storeu)(matrices + tap * matrix_stride, rounded_if(true, VECTOR(loadu)(matrices + tap * matrix_stride)));
    }
  }
  _Pragma("GCC unroll 3") for (int64_t next = 0; taps >= 4 && next < taps; next += 4) {
    int64_t tap = next + 4 <= taps ? next : taps - 4;
    Vector vectors[4];
    if (packs) {
      UNROLLED for (int i = 0; i < 4; i++) { vectors[i] = VECTOR(loadu)(matrices + (tap + i) * matrix_stride); }
      transpose_quads(vectors);
      UNROLLED for (int i = 0; i < 4; i++) { store_quads(filters + i * taps + tap, 4 * taps, vectors[i]); }
    } else {
      load_transposed(vectors, filters + tap, taps, false);
      UNROLLED for (int i = 0; i < 4; i++) {
        if (tap + i >= next) {
          VECTOR(storeu)(matrices + (tap + i) * matrix_stride, rounded_if(rounds, vectors[i]));
        }
      }
    }
  }
}

// The commonest window has a copy of the loop to itself, in which all offsets are constants.
INLINE void move_row(FilterBlock block, int64_t row, float *filters, bool packs) {
  for (int64_t column = 0; column < block.columns; column += LANES) {
    float *matrices = block.matrices + row * block.columns + column;
    if (block.taps == 9) {
      move_taps(filters + column * 9, matrices, block.matrix_stride, 9, packs, !packs && block.rounds);
    } else {
      move_taps(filters + column * block.taps, matrices, block.matrix_stride, block.taps, packs,
                !packs && block.rounds);
    }
  }
}

INLINE void unpack_block(FilterBlock block, bool rounds) {
  block.rounds = rounds;
  if (block.row_stride == block.taps) {
    unpack_columns(block);
    return;
  }
  for (int64_t row = 0; row < block.rows; row++) {
    move_row(block, row, block.weight + row * block.row_stride, false);
  }
}

TARGET static void unpack_filters(const FilterBlock *block) {
  if (block->rounds) {
    unpack_block(*block, true);
  } else {
    unpack_block(*block, false);
  }
}

TARGET static void add_narrow_rows(float *sums, const uint16_t *rows, int64_t count, int64_t length) {
  for (int64_t i = 0; i < length; i += LANES) {
    Vector odd = count % 2 ? load_upper_halves(rows + i) : VECTOR(setzero)(), even = VECTOR(setzero)();
    for (int64_t row = count % 2; row < count; row += 2) {
      even += load_upper_halves(rows + row * length + i);
      odd += load_upper_halves(rows + (row + 1) * length + i);
    }
    VECTOR(storeu)(sums + i, even + odd + VECTOR(loadu)(sums + i));
  }
}

TARGET static void add_rows(float *sums, const float *rows, int64_t count, int64_t length, int64_t stride) {
  for (int64_t i = 0; i < length; i += LANES) {
    // Two sums, so that an addition need not wait for the one before.
    Vector odd = count % 2 ? VECTOR(loadu)(rows + i) : VECTOR(setzero)(), even = VECTOR(setzero)();
    for (int64_t row = count % 2; row < count; row += 2) {
      even += VECTOR(loadu)(rows + row * stride + i);
      odd += VECTOR(loadu)(rows + (row + 1) * stride + i);
    }
    VECTOR(storeu)(sums + i, even + odd + VECTOR(loadu)(sums + i));
  }
}

TARGET static void pack_filters(const FilterBlock *block, bool accumulate) {
  _Alignas(64) float packed[PANEL * MOST_TAPS];
  for (int64_t row = 0; row < block->rows; row++) {
    float *filters = block->weight + row * block->row_stride;
    move_row(*block, row, accumulate ? packed : filters, true);
    if (accumulate) {
      add_rows(filters, packed, 1, block->columns * block->taps, 0);
    }
  }
}
