// The innermost loops of a matrix product, for one element type on one kind of processor.
//
// A tile is up to TILE_ROWS rows of the output by one panel's width, and its sums stay in registers. It reads single
// elements of the left matrix, at any strides, and whole vectors from the rows of a panel of the right one.
#ifndef DDP_KERNELS_CPU_LINALG_MATMUL_TILES_H
#define DDP_KERNELS_CPU_LINALG_MATMUL_TILES_H

#include "kernels/array.h"

enum { TILE_ROWS = 6, CACHE_LINE_BYTES = 64 };

// Its strides count bytes.
typedef struct Strided {
  char *data;
  int64_t row_stride, column_stride;
} Strided;

// Memory that is needed soon, as evenly spaced runs. Tiles fetch it a line at a time between their multiplications,
// where waiting for it costs nothing.
typedef struct Prefetch {
  uintptr_t next, run_end;
  int64_t runs, run_bytes, stride;
  int64_t pace; // The bytes to go on by for each step in depth; at most a line.
} Prefetch;

static inline Prefetch prefetch_of(const void *data, int64_t runs, int64_t run_bytes, int64_t stride) {
  uintptr_t start = (uintptr_t)data, first_line = start - start % CACHE_LINE_BYTES;
  return (Prefetch){first_line, start + run_bytes, runs, run_bytes + (start - first_line), stride, CACHE_LINE_BYTES};
}

// output = left * panel + addend. The panel's rows are apart, and can be read up to a whole number of vectors. With
// more columns than a panel has, it is a row of tiles, which spares shallow ones the cost of a call each.
typedef struct MatmulTile {
  Strided output, left, panel;
  Strided addend; // The output itself, a bias with a row stride of 0, or no data.
  int64_t rows, depth, columns;
  int64_t panel_stride; // In bytes, from one panel to the next.
  Prefetch prefetch;
  bool has_output_near; // Otherwise the tile fetches that first.
} MatmulTile;

// Of the rows that are left. The last two tiles share them evenly, because a low tile waits for its sums.
static inline int64_t next_tile_rows(int64_t rows) {
  return rows <= TILE_ROWS ? rows : rows < 2 * TILE_ROWS ? rows / 2 : TILE_ROWS;
}

// A packed tile of the left matrix ends in a spare column.
static inline int64_t packed_tile_columns(int64_t depth) { return depth + 1; }

typedef struct TileKernels {
  int64_t element_bytes, lanes, panel_width;
  bool is_paired; // Whether an element of a factor is two bfloat16 that are neighbours in depth. Sums are float32.
  void (*multiply)(MatmulTile *tile);

  // Writes `depth` rows, panel_width apart, each up to a whole number of vectors.
  void (*pack_panel)(void *panel, Strided right, int64_t depth, int64_t columns);

  // One pass over a matrix whose columns are contiguous. It writes each of its tiles, as columns of TILE_ROWS elements,
  // and the sum of each row. Either of the two may be NULL.
  void (*read_left)(void *tiles, void *sums, Strided left, int64_t rows, int64_t depth, bool accumulate);
} TileKernels;

// For an arithmetic type, on this processor.
const TileKernels *tile_kernels(DType dtype);

// Paired tiles do twice the multiply-adds in an instruction of AVX512_BF16. Without that they are slow, and serve to
// test the rest.
bool has_paired_instructions(void);
const TileKernels *paired_tile_kernels(void);

// The elements that a tile reads for so many in depth.
static inline int64_t tile_steps(const TileKernels *kernels, int64_t depth) {
  return (depth + kernels->is_paired) >> kernels->is_paired;
}

#endif
