// A block of the right matrix is packed into panels that stay in the second-level cache, and the rows of the left one
// pass over it, a band at a time. While tiles multiply one band, they fetch what comes next.
#include "kernels/cpu/linalg/matmul.h"

#include "kernels/cpu/linalg/matmul_16bit.h"
#include "kernels/cpu/linalg/matmul_tiles.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/thread_scratch.h"
#include "kernels/cpu/tile.h"

enum {
  DEEP_BYTES = 1280, // The depths of blocks.
  SHALLOW_BYTES = 512,
  STREAMED_BYTES = 128,
  BLOCK_BYTES = 320 * 1024,
  PASSING_BLOCK_BYTES = 128 * 1024, // Of a block that passes over rows that are so few that they stay in the cache.
  STRIP_BYTES = 128,                // The width of the part of a block that is packed at a time.
  MOST_CACHED_ROWS = 44 * TILE_ROWS,
  DEEP_BAND_ROWS = 8 * TILE_ROWS,
  SHALLOW_BAND_ROWS = 16 * TILE_ROWS,
  MOST_UNPACKED_ROWS = 3 * TILE_ROWS, // For so few, a copy of the right matrix does not pay.
  NEAR_BYTES = 32 * 1024,             // A matrix that spans no more is as good as packed.
  CONFLICTING_BYTES = 1024,           // Lines that lie a multiple of this apart compete for a few cache sets.
  MULTIPLY_ADDS_PER_ELEMENT = 8,      // What takes as long as an element of a light loop.
  PIECE_ROWS = 4 * MOST_CACHED_ROWS,  // Of a 16-bit output, so many float32 sums are kept at a time.
  PIECE_COLUMNS = 512,
};

// One matrix of a batch, or a thread's part of it.
typedef struct Matmul {
  const TileKernels *kernels;
  Strided output, left, right, addend;
  const PackedMatrix *packed; // If so, `right` holds its panels.
  int64_t rows, depth, columns;
  int64_t block_depth;
  Strided left_sums; // A column that gets the sum of each left row, or no data.
  DType left_dtype, right_dtype, output_dtype;
  char *sums;      // Scratch memory for the threads, if the output is 16-bit,
  Strided rounded; // and that output, while `output` is a piece of the former.
} Matmul;

typedef struct Span {
  int64_t start, count;
} Span;

// The sizes that a product is cut into, and scratch memory for the copies that it needs.
typedef struct Plan {
  int64_t depth, columns, rows, strip;
  char *panels, *tiles, *unpacked;
} Plan;

// Blocks go through the columns, and then on in depth. Past the last one, the depth is not positive.
typedef struct RightBlock {
  Span depth, columns;
  int64_t layer, turn; // How many depths came before its own, and how many blocks of that depth.
} RightBlock;

static int64_t rounded_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }
static bool is_16bit(DType dtype) { return dtype_size(dtype) == 2; }
static Span span_at(int64_t start, int64_t most, int64_t total) { return (Span){start, smaller(most, total - start)}; }

static Strided from(Strided matrix, int64_t row, int64_t column) {
  matrix.data = matrix.data ? matrix.data + row * matrix.row_stride + column * matrix.column_stride : NULL;
  return matrix;
}

// `column` is the first of a panel.
static Strided right_from(const Matmul *matmul, int64_t row, int64_t column) {
  return from(matmul->right, row, matmul->packed ? column * matmul->depth : column);
}

static Prefetch prefetch_over(Strided matrix, int64_t rows, int64_t columns, int64_t element_bytes) {
  if (matrix.column_stride == element_bytes) {
    return prefetch_of(matrix.data, rows, columns * element_bytes, matrix.row_stride);
  }
  return prefetch_of(matrix.data, matrix.row_stride == element_bytes ? columns : 0, rows * element_bytes,
                     matrix.column_stride);
}

// Spreads the fetching over most of `steps`.
static Prefetch paced(Prefetch prefetch, int64_t steps) {
  int64_t bytes = prefetch.runs * prefetch.run_bytes;
  while (prefetch.pace > 1 && prefetch.pace * steps > 2 * bytes && bytes > 0) {
    prefetch.pace /= 2;
  }
  return prefetch;
}

// ---- One thread's product ----

static bool has_narrow_tiles(const TileKernels *kernels) {
  return kernels->panel_width * kernels->element_bytes <= CACHE_LINE_BYTES;
}

// Whether each step in depth finds the left matrix in another cache line, of more than stay near.
static bool has_far_columns(const Matmul *matmul) {
  return matmul->left.row_stride == matmul->kernels->element_bytes && matmul->rows > 1 &&
         matmul->left.column_stride > CACHE_LINE_BYTES && matmul->left.column_stride * matmul->depth > NEAR_BYTES;
}

// One panel uses each element once. That does not pay for a copy, unless the columns push each other out.
static bool packs_left(const Matmul *matmul) {
  if (is_16bit(matmul->left_dtype)) {
    return matmul->left.column_stride != dtype_size(matmul->left_dtype);
  }
  return has_far_columns(matmul) &&
         (matmul->columns > matmul->kernels->panel_width || matmul->left.column_stride % CONFLICTING_BYTES == 0);
}

// Whether 16-bit rows are copied as rows.
static bool unpacks_left(const Matmul *matmul) {
  return is_16bit(matmul->left_dtype) && !packs_left(matmul) &&
         !(matmul->kernels->is_paired && matmul->depth % 2 == 0 &&
           is_aligned_for_pairs(matmul->left.data, matmul->left.row_stride));
}

static bool packs_right(const Matmul *matmul) {
  const TileKernels *kernels = matmul->kernels;
  Strided right = matmul->right;
  if (matmul->packed) {
    return false;
  }
  if (is_16bit(matmul->right_dtype) || right.column_stride != kernels->element_bytes || right.row_stride == 0 ||
      matmul->columns % kernels->lanes != 0) {
    return true;
  }
  bool is_aligned = ((uintptr_t)right.data | right.row_stride) % (kernels->lanes * kernels->element_bytes) == 0;
  bool is_near = right.row_stride <= kernels->panel_width * kernels->element_bytes ||
                 right.row_stride * matmul->depth <= NEAR_BYTES;
  return matmul->rows > MOST_UNPACKED_ROWS && !(is_aligned && is_near);
}

// It decides the order of the sums, so it is chosen before threads divide the product. Memory is fastest in long runs,
// so where much of the time goes to reading a factor whose runs lie across the depth, blocks are shallow and wide.
static int64_t block_depth_of(const Matmul *matmul) {
  const TileKernels *kernels = matmul->kernels;
  bool reads_rows = !matmul->packed && matmul->right.column_stride == dtype_size(matmul->right_dtype) &&
                    matmul->columns > kernels->panel_width && matmul->rows <= MOST_CACHED_ROWS;
  // A narrow tile does less in a step, so it needs more steps to repay its start and its end.
  int64_t bytes = reads_rows && matmul->rows <= MOST_UNPACKED_ROWS ? STREAMED_BYTES
                  : has_far_columns(matmul) && !packs_left(matmul) ? SHALLOW_BYTES / 2
                  : reads_rows || packs_left(matmul)               ? SHALLOW_BYTES
                  : has_narrow_tiles(kernels)                      ? 2 * DEEP_BYTES
                                                                   : DEEP_BYTES;
  int64_t steps = tile_steps(kernels, matmul->depth);
  if (steps * kernels->element_bytes <= bytes) {
    return matmul->depth;
  }
  int64_t layers = ceil_div(steps * kernels->element_bytes, bytes);
  return rounded_up(ceil_div(steps, layers), kernels->lanes) << kernels->is_paired;
}

static Plan plan_of(const Matmul *matmul) {
  const TileKernels *kernels = matmul->kernels;
  bool has_bands = matmul->rows > MOST_CACHED_ROWS;
  int64_t width = kernels->panel_width,
          column_bytes = tile_steps(kernels, matmul->block_depth) * kernels->element_bytes;
  int64_t panels = ceil_div(matmul->columns, width), block_bytes = has_bands ? BLOCK_BYTES : PASSING_BLOCK_BYTES;
  if (matmul->packed && !has_bands) {
    panels = 1;
  } else if (panels * width * column_bytes > block_bytes) {
    panels = ceil_div(panels, ceil_div(panels, block_bytes / (width * column_bytes)));
  }
  int64_t band_rows = column_bytes > SHALLOW_BYTES ? DEEP_BAND_ROWS : SHALLOW_BAND_ROWS;
  int64_t strip = rounded_up(STRIP_BYTES / kernels->element_bytes, width);
  return (Plan){.depth = matmul->block_depth,
                .columns = panels * width,
                .rows = has_bands ? band_rows : matmul->rows,
                .strip = has_bands && packs_right(matmul) ? strip : panels * width};
}

ALWAYS_INLINE void fetch_for_writing(Strided matrix, int64_t rows, int64_t columns) {
  for (int64_t offset = 0; offset < columns * matrix.column_stride; offset += CACHE_LINE_BYTES) {
#pragma GCC unroll 6
    for (int64_t row = 0; row < TILE_ROWS; row++) {
      __builtin_prefetch(matrix.data + (row < rows ? row : 0) * matrix.row_stride + offset, 1);
    }
  }
}

// A row of tiles whose sums become complete. They go one at a time, and each fetches its part of the 16-bit output.
static void multiply_and_round(const Matmul *matmul, MatmulTile *tiles, int64_t row, Span columns) {
  Strided target = from(matmul->rounded, row, columns.start), sums = tiles->output;
  MatmulTile tile = *tiles;
  for (int64_t column = 0, width = matmul->kernels->panel_width; column < columns.count; column += width) {
    tile.columns = smaller(columns.count - column, width);
    tile.output = from(sums, 0, column);
    tile.addend.data = tiles->addend.data ? tiles->addend.data + column * sizeof(float) : NULL;
    fetch_for_writing(from(target, 0, column), tile.rows, tile.columns);
    matmul->kernels->multiply(&tile);
    tile.panel.data += tile.panel_stride;
  }
  tiles->prefetch = tile.prefetch;
  tile_copy(&(Tile){target.data, matmul->output_dtype, 1, target.row_stride / target.column_stride},
            &(Tile){sums.data, DTYPE_FLOAT32, 1, sums.row_stride / sums.column_stride}, tile.rows, columns.count);
}

static char *panel_at(const Matmul *matmul, const Plan *plan, RightBlock block, int64_t column) {
  const TileKernels *kernels = matmul->kernels;
  return plan->panels +
         (column - block.columns.start) * tile_steps(kernels, block.depth.count) * kernels->element_bytes;
}

static void multiply_band(const Matmul *matmul, const Plan *plan, Span rows, RightBlock block, Span columns,
                          Prefetch prefetch) {
  Span depth = block.depth;
  const TileKernels *kernels = matmul->kernels;
  int64_t width = kernels->panel_width, size = kernels->element_bytes, steps = tile_steps(kernels, depth.count);
  bool rounds = matmul->rounded.data && depth.start + depth.count == matmul->depth;
  bool reuses_sums = rounds && block.layer == 0;
  Strided output = reuses_sums ? matmul->output : from(matmul->output, rows.start, columns.start);
  Strided addend = block.layer > 0 ? output : from(matmul->addend, rows.start, columns.start);
  int64_t left_row_bytes = plan->tiles ? packed_tile_columns(steps) * size : matmul->left.row_stride;
  Strided left = !plan->tiles           ? from(matmul->left, rows.start, depth.start)
                 : unpacks_left(matmul) ? (Strided){plan->tiles, left_row_bytes, size}
                                        : (Strided){plan->tiles, size, TILE_ROWS * size};
  left.column_stride = !plan->tiles && kernels->is_paired ? size : left.column_stride;
  Strided panels = plan->panels ? (Strided){panel_at(matmul, plan, block, columns.start), width * size, size}
                                : right_from(matmul, depth.start, columns.start);
  int64_t panel_column_bytes = size * (plan->panels ? steps : matmul->packed ? matmul->depth : 1);
  int64_t all_steps = ceil_div(rows.count, TILE_ROWS) * ceil_div(columns.count, width) * steps;
  // Wide tiles give some of their steps to fetching the output.
  prefetch = paced(prefetch, has_narrow_tiles(kernels) ? all_steps : 2 * all_steps / 3);
  MatmulTile tile = {output,   left,       panels, addend, 0, steps, columns.count, width * panel_column_bytes,
                     prefetch, reuses_sums};
  for (int64_t row = 0; row < rows.count; row += tile.rows) {
    tile.rows = packs_left(matmul) ? smaller(rows.count - row, TILE_ROWS) : next_tile_rows(rows.count - row);
    tile.left.data = left.data + row * left_row_bytes;
    tile.output = from(output, reuses_sums ? 0 : row, 0);
    tile.addend = from(addend, row, 0);
    if (rounds) {
      multiply_and_round(matmul, &tile, rows.start + row, columns);
    } else {
      kernels->multiply(&tile);
    }
  }
}

static RightBlock block_at(const Matmul *matmul, const Plan *plan, int64_t layer, int64_t turn) {
  bool is_reversed = matmul->packed && matmul->packed->runs_backwards && layer * plan->depth < matmul->depth;
  int64_t depth = is_reversed ? ceil_div(matmul->depth, plan->depth) - 1 - layer : layer;
  int64_t column = is_reversed ? ceil_div(matmul->columns, plan->columns) - 1 - turn : turn;
  return (RightBlock){span_at(depth * plan->depth, plan->depth, matmul->depth),
                      span_at(column * plan->columns, plan->columns, matmul->columns), layer, turn};
}

static RightBlock block_after(const Matmul *matmul, const Plan *plan, RightBlock block) {
  return (block.turn + 1) * plan->columns < matmul->columns ? block_at(matmul, plan, block.layer, block.turn + 1)
                                                            : block_at(matmul, plan, block.layer + 1, 0);
}

static Span strip_at(const Plan *plan, RightBlock block, int64_t column) {
  return span_at(column, plan->strip, block.columns.start + block.columns.count);
}

static Prefetch prefetch_strip(const Matmul *matmul, Span depth, Span strip) {
  return prefetch_over(right_from(matmul, depth.start, strip.start), depth.count,
                       matmul->packed ? matmul->kernels->panel_width : strip.count, dtype_size(matmul->right_dtype));
}

// What follows a band: the next one, or else the next block.
static Prefetch prefetch_after(const Matmul *matmul, const Plan *plan, Span rows, Span depth, RightBlock next) {
  Span band = span_at(rows.start + rows.count, plan->rows, matmul->rows);
  if (band.count > 0) {
    return prefetch_over(from(matmul->left, band.start, depth.start), band.count, depth.count,
                         dtype_size(matmul->left_dtype));
  }
  if (next.depth.count <= 0) {
    return (Prefetch){0};
  }
  return prefetch_strip(matmul, next.depth, strip_at(plan, next, next.columns.start));
}

static void unpack_left(const Matmul *matmul, const Plan *plan, Span rows, Span depth) {
  const TileKernels *kernels = matmul->kernels;
  int64_t size = kernels->element_bytes, steps = tile_steps(kernels, depth.count);
  Strided left = from(matmul->left, rows.start, depth.start);
  if (!plan->unpacked) {
    unpack_along_depth(kernels, plan->tiles, packed_tile_columns(steps), left, matmul->left_dtype, rows.count,
                       depth.count);
    return;
  }
  unpack_across_depth(kernels, plan->unpacked, rows.count, (Strided){left.data, left.column_stride, left.row_stride},
                      matmul->left_dtype, depth.count, rows.count);
  kernels->read_left(plan->tiles, NULL, (Strided){plan->unpacked, size, rows.count * size}, rows.count, steps, false);
}

static void pack_strip(const Matmul *matmul, const Plan *plan, RightBlock block, Span strip) {
  const TileKernels *kernels = matmul->kernels;
  for (int64_t column = strip.start, end = column + strip.count; column < end; column += kernels->panel_width) {
    char *panel = panel_at(matmul, plan, block, column);
    Strided right = from(matmul->right, block.depth.start, column);
    int64_t count = smaller(end - column, kernels->panel_width);
    if (is_16bit(matmul->right_dtype)) {
      pack_16bit_panel(kernels, panel, right, matmul->right_dtype, block.depth.count, count);
    } else {
      kernels->pack_panel(panel, right, block.depth.count, count);
    }
  }
}

// Each strip is packed just before its first use, and was fetched during that of the one before. A whole block and its
// copy would not fit the cache together.
static void pack_and_multiply(const Matmul *matmul, const Plan *plan, Span rows, RightBlock block, Prefetch after) {
  for (Span strip = strip_at(plan, block, block.columns.start), next; strip.count > 0; strip = next) {
    next = strip_at(plan, block, strip.start + strip.count);
    pack_strip(matmul, plan, block, strip);
    multiply_band(matmul, plan, rows, block, strip, next.count > 0 ? prefetch_strip(matmul, block.depth, next) : after);
  }
}

static void multiply_block(const Matmul *matmul, const Plan *plan, RightBlock block, RightBlock next) {
  const TileKernels *kernels = matmul->kernels;
  Span depth = block.depth;
  for (int64_t row = 0; row < matmul->rows; row += plan->rows) {
    Span rows = span_at(row, plan->rows, matmul->rows);
    char *sums = block.turn == 0 ? from(matmul->left_sums, row, 0).data : NULL;
    char *tiles = block.turn == 0 || rows.count < matmul->rows ? plan->tiles : NULL;
    if (tiles && is_16bit(matmul->left_dtype)) {
      unpack_left(matmul, plan, rows, depth);
    } else if (tiles || sums) {
      kernels->read_left(tiles, sums, from(matmul->left, row, depth.start), rows.count, depth.count, block.layer > 0);
    }
    Prefetch after = prefetch_after(matmul, plan, rows, depth, next);
    if (row == 0 && plan->panels) {
      pack_and_multiply(matmul, plan, rows, block, after);
    } else {
      multiply_band(matmul, plan, rows, block, block.columns, after);
    }
  }
}

static void multiply_alone(const Matmul *matmul) {
  Plan plan = plan_of(matmul);
  int64_t size = matmul->kernels->element_bytes, steps = tile_steps(matmul->kernels, plan.depth);
  int64_t panel_bytes = packs_right(matmul) ? plan.columns * steps * size : 0;
  int64_t band_bytes = rounded_up(plan.rows, TILE_ROWS) * packed_tile_columns(steps) * size;
  int64_t tile_bytes = packs_left(matmul) || unpacks_left(matmul) ? band_bytes : 0;
  int64_t unpacked_bytes = is_16bit(matmul->left_dtype) && packs_left(matmul) ? band_bytes : 0;
  char *kept = thread_scratch(panel_bytes + tile_bytes + unpacked_bytes);
  _Alignas(CACHE_LINE_BYTES) char last_resort[kept ? 1 : panel_bytes + tile_bytes + unpacked_bytes + 1];
  char *scratch = kept ? kept : last_resort;
  plan.panels = panel_bytes > 0 ? scratch : NULL;
  plan.unpacked = unpacked_bytes > 0 ? scratch + panel_bytes : NULL;
  plan.tiles = tile_bytes > 0 ? scratch + panel_bytes + unpacked_bytes : NULL;
  RightBlock block = block_at(matmul, &plan, 0, 0);
  do {
    RightBlock next = block_after(matmul, &plan, block);
    multiply_block(matmul, &plan, block, next);
    block = next;
  } while (block.depth.count > 0);
}

static int64_t piece_bytes(int64_t rows, int64_t columns) {
  return rounded_up(smaller(rows * columns, PIECE_ROWS * PIECE_COLUMNS) * (int64_t)sizeof(float), CACHE_LINE_BYTES);
}

// For a 16-bit output.
static void multiply_in_pieces(const Matmul *matmul, char *sums) {
  int64_t most_rows = rounded_up(ceil_div(matmul->rows, ceil_div(matmul->rows, PIECE_ROWS)), TILE_ROWS);
  int64_t most_columns = PIECE_COLUMNS * smaller(PIECE_ROWS / most_rows, PIECE_ROWS / MOST_CACHED_ROWS);
  for (int64_t row = 0; row < matmul->rows; row += most_rows) {
    for (int64_t column = 0; column < matmul->columns; column += most_columns) {
      Matmul piece = *matmul;
      piece.rows = smaller(most_rows, matmul->rows - row);
      piece.columns = smaller(most_columns, matmul->columns - column);
      piece.rounded = from(matmul->output, row, column);
      piece.output = (Strided){sums, piece.columns * (int64_t)sizeof(float), sizeof(float)};
      piece.addend = from(matmul->addend, row, column);
      piece.left = from(matmul->left, row, 0);
      piece.right = from(matmul->right, 0, column);
      multiply_alone(&piece);
    }
  }
}

// ---- Threads share the matrices of a batch, and the rows or the columns of each ----

typedef struct Batch {
  Matmul first;
  int64_t output_stride, left_stride, right_stride, addend_stride;
  bool splits_rows;
  int64_t unit, units; // The rows or columns that are never parted, and how many such units a matrix has.
} Batch;

static void multiply_units(void *context, int64_t begin, int64_t end) {
  const Batch *batch = context;
  for (int64_t index = begin < batch->units ? 0 : begin / batch->units; index * batch->units < end; index++) {
    int64_t before = index * batch->units, start = (begin > before ? begin - before : 0) * batch->unit;
    Matmul part = batch->first;
    int64_t *count = batch->splits_rows ? &part.rows : &part.columns;
    *count = smaller(*count, (end - before) * batch->unit) - start;
    int64_t row = batch->splits_rows ? start : 0, column = batch->splits_rows ? 0 : start;
    part.output.data += index * batch->output_stride;
    part.left.data += index * batch->left_stride;
    part.right.data += index * batch->right_stride;
    part.addend.data = part.addend.data ? part.addend.data + index * batch->addend_stride : NULL;
    part.output = from(part.output, row, column);
    part.addend = from(part.addend, row, column);
    part.left = from(part.left, row, 0);
    part.left_sums = column == 0 ? from(part.left_sums, row, 0) : (Strided){0};
    part.right = right_from(&part, 0, column);
    if (part.sums) {
      multiply_in_pieces(&part,
                         part.sums + parallel_thread_index() * piece_bytes(batch->first.rows, batch->first.columns));
    } else {
      multiply_alone(&part);
    }
  }
}

static Strided strided_of(const Array *matrices) {
  int64_t size = dtype_size(matrices->dtype);
  return (Strided){matrices->data, matrices->stride[1] * size, matrices->stride[2] * size};
}

// `matmul` comes with its right matrix, and what is to be added or summed. With 16-bit arrays, it has its kernels too.
static void multiply_batch(Matmul matmul, const Array *output, const Array *left, int64_t right_stride,
                           bool accumulate) {
  int64_t size = dtype_size(output->dtype), rows = output->shape[1], depth = left->shape[2], columns = output->shape[2];
  if (rows == 0 || columns == 0) {
    return;
  }
  if (!matmul.kernels) {
    matmul.kernels = tile_kernels(output->dtype);
    matmul.right_dtype = output->dtype;
  }
  matmul.left_dtype = left->dtype;
  matmul.output_dtype = output->dtype;
  matmul.output = (Strided){output->data, output->stride[1] * size, size};
  matmul.left = strided_of(left);
  matmul.addend = accumulate ? matmul.output : matmul.addend;
  matmul.rows = rows;
  matmul.depth = depth;
  matmul.columns = columns;
  matmul.block_depth = block_depth_of(&matmul);
  Batch batch = {.first = matmul,
                 .output_stride = output->stride[0] * size,
                 .left_stride = left->stride[0] * dtype_size(left->dtype),
                 .right_stride = right_stride * dtype_size(matmul.right_dtype),
                 .addend_stride = accumulate ? output->stride[0] * size : 0,
                 .splits_rows = rows > columns};
  batch.unit = batch.splits_rows ? TILE_ROWS : matmul.kernels->panel_width;
  batch.units = ceil_div(batch.splits_rows ? rows : columns, batch.unit);
  int64_t unit_work = batch.unit * depth * (batch.splits_rows ? columns : rows);
  parallel_for(output->shape[0] * batch.units, parallel_grain(unit_work / MULTIPLY_ADDS_PER_ELEMENT), multiply_units,
               &batch);
}

void matmul_kernel(const Array *output, const Array *left, const Array *right, bool accumulate) {
  multiply_batch((Matmul){.right = strided_of(right)}, output, left, right->stride[0], accumulate);
}

void matmul_with_bias(const Array *output, const Array *left, const Array *right, const void *bias) {
  Matmul matmul = {.right = strided_of(right), .addend = {(char *)bias, 0, dtype_size(output->dtype)}};
  multiply_batch(matmul, output, left, right->stride[0], false);
}

void matmul_and_row_sums(const Array *output, const Array *left, const Array *right, void *sums) {
  Matmul matmul = {.right = strided_of(right), .left_sums = {sums, dtype_size(output->dtype), 0}};
  multiply_batch(matmul, output, left, 0, false);
}

int64_t matmul_16bit_scratch_bytes(const Array *output) {
  return is_16bit(output->dtype) ? parallel_threads() * piece_bytes(output->shape[1], output->shape[2]) : 0;
}

void matmul_16bit(const Array *output, const Array *left, const Array *right, const float *bias, bool in_pairs,
                  void *scratch) {
  Matmul matmul = {.kernels = in_pairs ? paired_tile_kernels() : tile_kernels(DTYPE_FLOAT32),
                   .right = strided_of(right),
                   .right_dtype = right->dtype,
                   .addend = {(char *)bias, 0, sizeof *bias},
                   .sums = is_16bit(output->dtype) ? scratch : NULL};
  multiply_batch(matmul, output, left, right->stride[0], false);
}

void matmul_packed(const Array *output, const Array *left, const PackedMatrix *right, bool accumulate) {
  int64_t size = dtype_size(right->dtype), width = tile_kernels(right->dtype)->panel_width;
  multiply_batch((Matmul){.right = {right->panels, width * size, size}, .packed = right}, output, left, 0, accumulate);
}

// ---- Packing for many products ----

typedef struct Packing {
  char *panels;
  const Array *matrix;
} Packing;

static void pack_panels(void *context, int64_t begin, int64_t end) {
  const Packing *packing = context;
  const TileKernels *kernels = tile_kernels(packing->matrix->dtype);
  int64_t depth = packing->matrix->shape[1], width = kernels->panel_width;
  for (int64_t column = begin * width; column < end * width; column += width) {
    kernels->pack_panel(packing->panels + column * depth * kernels->element_bytes,
                        from(strided_of(packing->matrix), 0, column), depth,
                        smaller(packing->matrix->shape[2] - column, width));
  }
}

int64_t packed_matrix_bytes(const Array *matrix) {
  const TileKernels *kernels = tile_kernels(matrix->dtype);
  return rounded_up(matrix->shape[2], kernels->panel_width) * matrix->shape[1] * kernels->element_bytes;
}

PackedMatrix pack_matrix(void *memory, const Array *matrix) {
  int64_t width = tile_kernels(matrix->dtype)->panel_width;
  parallel_for(ceil_div(matrix->shape[2], width), parallel_grain(matrix->shape[1] * width), pack_panels,
               &(Packing){memory, matrix});
  return (PackedMatrix){memory, matrix->dtype, matrix->shape[1], matrix->shape[2], false};
}
