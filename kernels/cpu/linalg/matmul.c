// A block of the right matrix is packed into panels that stay in the second-level cache, and the rows of the left one
// pass over it, a band at a time. While tiles multiply one band, they fetch what comes next.
#include "kernels/cpu/linalg/matmul.h"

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
  MOST_CACHED_ROWS = 44 * TILE_ROWS,
  DEEP_BAND_ROWS = 8 * TILE_ROWS,
  SHALLOW_BAND_ROWS = 16 * TILE_ROWS,
  MOST_UNPACKED_ROWS = 2 * TILE_ROWS, // For so few, a copy of the right matrix does not pay.
  NEAR_BYTES = 32 * 1024,             // A matrix that spans no more is as good as packed.
  MULTIPLY_ADDS_PER_ELEMENT = 8,      // What takes as long as an element of a light loop.
};

// One matrix of a batch, or a thread's part of it.
typedef struct Product {
  const TileKernels *kernels;
  Strided output, left, right, addend;
  const PackedMatrix *packed; // If so, `right` holds its panels.
  int64_t rows, depth, columns;
  int64_t block_depth;
  Strided left_sums; // A column that gets the sum of each left row, or no data.
} Product;

typedef struct Span {
  int64_t start, count;
} Span;

// The sizes that a product is cut into, and room for the copies that it needs.
typedef struct Plan {
  int64_t depth, columns, rows;
  char *panels, *tiles;
} Plan;

// Blocks go through the columns, and then on in depth. Past the last one, the depth is not positive.
typedef struct RightBlock {
  Span depth, columns;
  int64_t layer, turn; // How many depths came before its own, and how many blocks of that depth.
} RightBlock;

static int64_t rounded_up(int64_t count, int64_t unit) { return pieces_of(count, unit) * unit; }
static Span span_at(int64_t start, int64_t most, int64_t total) { return (Span){start, smaller(most, total - start)}; }

static Strided from(Strided matrix, int64_t row, int64_t column) {
  matrix.data = matrix.data ? matrix.data + row * matrix.row_stride + column * matrix.column_stride : NULL;
  return matrix;
}

// `column` is the first of a panel.
static Strided right_from(const Product *product, int64_t row, int64_t column) {
  return from(product->right, row, product->packed ? column * product->depth : column);
}

static Lookahead lookahead_over(Strided matrix, int64_t rows, int64_t columns, int64_t element_bytes) {
  if (matrix.column_stride == element_bytes) {
    return lookahead_of(matrix.data, rows, columns * element_bytes, matrix.row_stride);
  }
  return lookahead_of(matrix.data, matrix.row_stride == element_bytes ? columns : 0, rows * element_bytes,
                      matrix.column_stride);
}

// Spreads the fetching over about half of `steps`, as the rest go to fetching the output.
static Lookahead paced(Lookahead lookahead, int64_t steps) {
  int64_t bytes = lookahead.runs * lookahead.run_bytes;
  while (lookahead.pace > 1 && lookahead.pace * steps > 3 * bytes && bytes > 0) {
    lookahead.pace /= 2;
  }
  return lookahead;
}

// ---- One thread's product ----

static bool packs_left(const Product *product) {
  return product->left.row_stride == product->kernels->element_bytes && product->rows > 1 &&
         product->left.column_stride > CACHE_LINE_BYTES && product->left.column_stride * product->depth > NEAR_BYTES;
}

static bool packs_right(const Product *product) {
  const TileKernels *kernels = product->kernels;
  Strided right = product->right;
  if (product->packed) {
    return false;
  }
  if (right.column_stride != kernels->element_bytes || right.row_stride == 0 ||
      product->columns % kernels->lanes != 0) {
    return true;
  }
  bool is_aligned = ((uintptr_t)right.data | right.row_stride) % (kernels->lanes * kernels->element_bytes) == 0;
  bool is_near = right.row_stride <= kernels->panel_width * kernels->element_bytes ||
                 right.row_stride * product->depth <= NEAR_BYTES;
  return product->rows > MOST_UNPACKED_ROWS && !(is_aligned && is_near);
}

// It decides the order of the sums, so it is chosen before threads divide the product. Memory is fastest in long runs,
// so where much of the time goes to reading a factor whose runs lie across the depth, blocks are shallow and wide.
static int64_t block_depth_of(const Product *product) {
  const TileKernels *kernels = product->kernels;
  bool reads_rows = !product->packed && product->right.column_stride == kernels->element_bytes &&
                    product->columns > kernels->panel_width && product->rows <= MOST_CACHED_ROWS;
  int64_t bytes = reads_rows && product->rows <= MOST_UNPACKED_ROWS ? STREAMED_BYTES
                  : reads_rows || packs_left(product)               ? SHALLOW_BYTES
                                                                    : DEEP_BYTES;
  if (product->depth * kernels->element_bytes <= bytes) {
    return product->depth;
  }
  int64_t layers = pieces_of(product->depth * kernels->element_bytes, bytes);
  return rounded_up(pieces_of(product->depth, layers), kernels->lanes);
}

static Plan plan_of(const Product *product) {
  const TileKernels *kernels = product->kernels;
  bool has_bands = product->rows > MOST_CACHED_ROWS;
  int64_t width = kernels->panel_width, column_bytes = product->block_depth * kernels->element_bytes;
  int64_t panels = pieces_of(product->columns, width), room = has_bands ? BLOCK_BYTES : PASSING_BLOCK_BYTES;
  if (product->packed && !has_bands) {
    panels = 1;
  } else if (panels * width * column_bytes > room) {
    panels = pieces_of(panels, pieces_of(panels, room / (width * column_bytes)));
  }
  int64_t band_rows = column_bytes > SHALLOW_BYTES ? DEEP_BAND_ROWS : SHALLOW_BAND_ROWS;
  return (Plan){product->block_depth, panels * width, has_bands ? band_rows : product->rows, NULL, NULL};
}

static void multiply_band(const Product *product, const Plan *plan, Span rows, RightBlock block, Lookahead lookahead) {
  Span depth = block.depth, columns = block.columns;
  const TileKernels *kernels = product->kernels;
  int64_t width = kernels->panel_width, size = kernels->element_bytes;
  Strided output = from(product->output, rows.start, columns.start);
  Strided addend = block.layer > 0 ? output : from(product->addend, rows.start, columns.start);
  Strided left =
      plan->tiles ? (Strided){plan->tiles, size, TILE_ROWS * size} : from(product->left, rows.start, depth.start);
  Strided panels =
      plan->panels ? (Strided){plan->panels, width * size, size} : right_from(product, depth.start, columns.start);
  int64_t left_row_bytes = plan->tiles ? packed_tile_columns(depth.count) * size : left.row_stride;
  int64_t panel_column_bytes = size * (plan->panels ? depth.count : product->packed ? product->depth : 1);
  int64_t steps = pieces_of(rows.count, TILE_ROWS) * pieces_of(columns.count, width) * depth.count;
  ProductTile tile = {output, left, panels, addend, 0, depth.count, 0, paced(lookahead, steps), false};
  for (int64_t row = 0; row < rows.count; row += TILE_ROWS) {
    tile.rows = smaller(rows.count - row, TILE_ROWS);
    tile.left.data = left.data + row * left_row_bytes;
    for (int64_t column = 0; column < columns.count; column += width) {
      tile.columns = smaller(columns.count - column, width);
      tile.panel.data = panels.data + column * panel_column_bytes;
      tile.output.data = output.data + row * output.row_stride + column * size;
      tile.addend.data = from(addend, row, column).data;
      kernels->multiply(&tile);
    }
  }
}

static RightBlock block_at(const Product *product, const Plan *plan, int64_t layer, int64_t turn) {
  bool is_reversed = product->packed && product->packed->runs_backwards && layer * plan->depth < product->depth;
  int64_t depth = is_reversed ? pieces_of(product->depth, plan->depth) - 1 - layer : layer;
  int64_t column = is_reversed ? pieces_of(product->columns, plan->columns) - 1 - turn : turn;
  return (RightBlock){span_at(depth * plan->depth, plan->depth, product->depth),
                      span_at(column * plan->columns, plan->columns, product->columns), layer, turn};
}

static RightBlock block_after(const Product *product, const Plan *plan, RightBlock block) {
  return (block.turn + 1) * plan->columns < product->columns ? block_at(product, plan, block.layer, block.turn + 1)
                                                             : block_at(product, plan, block.layer + 1, 0);
}

// What follows a band: the next one, or else the next block.
static Lookahead lookahead_after(const Product *product, const Plan *plan, Span rows, Span depth, RightBlock next) {
  int64_t size = product->kernels->element_bytes;
  Span band = span_at(rows.start + rows.count, plan->rows, product->rows);
  if (band.count > 0) {
    return lookahead_over(from(product->left, band.start, depth.start), band.count, depth.count, size);
  }
  if (next.depth.count <= 0) {
    return (Lookahead){0};
  }
  return lookahead_over(right_from(product, next.depth.start, next.columns.start), next.depth.count,
                        product->packed ? product->kernels->panel_width : next.columns.count, size);
}

static void multiply_block(const Product *product, const Plan *plan, RightBlock block, RightBlock next) {
  const TileKernels *kernels = product->kernels;
  Span depth = block.depth, columns = block.columns;
  for (int64_t column = 0; plan->panels && column < columns.count; column += kernels->panel_width) {
    kernels->pack_panel(plan->panels + column * depth.count * kernels->element_bytes,
                        from(product->right, depth.start, columns.start + column), depth.count,
                        smaller(columns.count - column, kernels->panel_width));
  }
  for (int64_t row = 0; row < product->rows; row += plan->rows) {
    Span rows = span_at(row, plan->rows, product->rows);
    char *sums = block.turn == 0 ? from(product->left_sums, row, 0).data : NULL;
    char *tiles = block.turn == 0 || rows.count < product->rows ? plan->tiles : NULL;
    if (tiles || sums) {
      kernels->read_left(tiles, sums, from(product->left, row, depth.start), rows.count, depth.count, block.layer > 0);
    }
    multiply_band(product, plan, rows, block, lookahead_after(product, plan, rows, depth, next));
  }
}

static void multiply_alone(const Product *product) {
  Plan plan = plan_of(product);
  int64_t size = product->kernels->element_bytes, tile_rows = rounded_up(plan.rows, TILE_ROWS);
  int64_t panel_bytes = packs_right(product) ? plan.columns * plan.depth * size : 0;
  int64_t tile_bytes = packs_left(product) ? tile_rows * packed_tile_columns(plan.depth) * size : 0;
  char *kept = thread_room(panel_bytes + tile_bytes);
  _Alignas(CACHE_LINE_BYTES) char last_resort[kept ? 1 : panel_bytes + tile_bytes + 1];
  char *room = kept ? kept : last_resort;
  plan.panels = panel_bytes > 0 ? room : NULL;
  plan.tiles = tile_bytes > 0 ? room + panel_bytes : NULL;
  RightBlock block = block_at(product, &plan, 0, 0);
  do {
    RightBlock next = block_after(product, &plan, block);
    multiply_block(product, &plan, block, next);
    block = next;
  } while (block.depth.count > 0);
}

// ---- Threads share the matrices of a batch, and the rows or the columns of each ----

typedef struct Batch {
  Product first;
  int64_t output_stride, left_stride, right_stride, addend_stride;
  bool splits_rows;
  int64_t unit, units; // The rows or columns that are never parted, and how many such units a matrix has.
} Batch;

static void multiply_units(void *context, int64_t begin, int64_t end) {
  const Batch *batch = context;
  for (int64_t index = begin < batch->units ? 0 : begin / batch->units; index * batch->units < end; index++) {
    int64_t before = index * batch->units, start = (begin > before ? begin - before : 0) * batch->unit;
    Product part = batch->first;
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
    multiply_alone(&part);
  }
}

static Strided strided_of(const Array *matrices) {
  int64_t size = dtype_size(matrices->dtype);
  return (Strided){matrices->data, matrices->stride[1] * size, matrices->stride[2] * size};
}

// `product` comes with its right matrix, and what is to be added or summed.
static void multiply_batch(Product product, const Array *output, const Array *left, int64_t right_stride,
                           bool accumulate) {
  const TileKernels *kernels = tile_kernels(output->dtype);
  int64_t size = kernels->element_bytes, rows = output->shape[1], depth = left->shape[2], columns = output->shape[2];
  if (rows == 0 || columns == 0) {
    return;
  }
  product.kernels = kernels;
  product.output = (Strided){output->data, output->stride[1] * size, size};
  product.left = strided_of(left);
  product.addend = accumulate ? product.output : product.addend;
  product.rows = rows;
  product.depth = depth;
  product.columns = columns;
  product.block_depth = block_depth_of(&product);
  Batch batch = {.first = product,
                 .output_stride = output->stride[0] * size,
                 .left_stride = left->stride[0] * size,
                 .right_stride = right_stride * size,
                 .addend_stride = accumulate ? output->stride[0] * size : 0,
                 .splits_rows = rows > columns};
  batch.unit = batch.splits_rows ? TILE_ROWS : kernels->panel_width;
  batch.units = pieces_of(batch.splits_rows ? rows : columns, batch.unit);
  int64_t unit_work = batch.unit * depth * (batch.splits_rows ? columns : rows);
  parallel_for(output->shape[0] * batch.units, parallel_grain(unit_work / MULTIPLY_ADDS_PER_ELEMENT), multiply_units,
               &batch);
}

void multiply_matrices(const Array *output, const Array *left, const Array *right, bool accumulate) {
  multiply_batch((Product){.right = strided_of(right)}, output, left, right->stride[0], accumulate);
}

void multiply_with_bias(const Array *output, const Array *left, const Array *right, const void *bias) {
  Product product = {.right = strided_of(right), .addend = {(char *)bias, 0, dtype_size(output->dtype)}};
  multiply_batch(product, output, left, right->stride[0], false);
}

void multiply_and_sum_left(const Array *output, const Array *left, const Array *right, void *sums) {
  Product product = {.right = strided_of(right), .left_sums = {sums, dtype_size(output->dtype), 0}};
  multiply_batch(product, output, left, 0, false);
}

void multiply_packed(const Array *output, const Array *left, const PackedMatrix *right, bool accumulate) {
  int64_t size = dtype_size(right->dtype), width = tile_kernels(right->dtype)->panel_width;
  multiply_batch((Product){.right = {right->panels, width * size, size}, .packed = right}, output, left, 0, accumulate);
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
  parallel_for(pieces_of(matrix->shape[2], width), parallel_grain(matrix->shape[1] * width), pack_panels,
               &(Packing){memory, matrix});
  return (PackedMatrix){memory, matrix->dtype, matrix->shape[1], matrix->shape[2], false};
}
