// Winograd's convolution for 3 x 3 windows of stride 1. A tile of 4 x 4 output pixels takes 36 products for each pair
// of channels in place of 144: tiles and filters are transformed to 36 points, and each point is a matrix product.
//
// Tiles go through in blocks that stay in the second-level cache. Transformed filters are four times the weight, so
// unless they fit there too, it is quicker to make them again for each block than to read them back.
//
// The transforms mix a whole tile, so a NaN or an infinity would spoil pixels that its windows do not reach. A sample
// that comes out with one is computed again by the direct method, and so is such a gradient of the weight.
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/nn/convolution/blocks.h"

enum { TILE = 4, SPAN = 6, POINTS = SPAN * SPAN, TAPS = 9, FILTER_ROWS = 4 };

// The tiles of a block and the source channels of a product. Where the filters are kept, the tiles get the room that is
// left: so many of them times the channels of both sides.
enum { MOST_TILES = 64, DEPTH = 32, KEPT_TILE_CHANNELS = 1536, KEPT_DEPTH = 64 };

typedef struct Plan {
  Direction direction;
  int64_t top, left; // The padding of the source.
  int64_t tiles_down, tiles_across, tiles, block_tiles, blocks, panels, depth;
  bool keeps_filters;
  float *zeros;           // Stands for a pixel outside the source.
  atomic_bool *is_spoilt; // For each sample; for the weight, the first.
  Workspaces workspaces;
  int64_t sums_at, filters_at; // In a workspace, which starts with the points of the source.
} Plan;

static bool suits(const FloatConvolution *convolution) {
  const WindowAxis *rows = &convolution->window.rows, *columns = &convolution->window.columns;
  const Images *input = &convolution->input, *output = &convolution->output;
  if (rows->size != 3 || columns->size != 3 || rows->stride != 1 || columns->stride != 1 || rows->dilation != 1 ||
      columns->dilation != 1 || !direct_convolution.suits(convolution)) {
    return false;
  }
  // The transforms take about as long as half of the products.
  int64_t products = ceil_div(output->height, TILE) * ceil_div(output->width, TILE) * POINTS;
  return products * 3 / 2 <
         taps_inside(rows, input->height, output->height) * taps_inside(columns, input->width, output->width);
}

static bool beats_library(const FloatConvolution *convolution) {
  return larger(convolution->input.channels, convolution->output.channels) > CHANNEL_STEP;
}

static Plan plan_for(const FloatConvolution *convolution, bool is_forward) {
  int64_t top = convolution->window.rows.padding, left = convolution->window.columns.padding;
  Plan plan = {.direction = direction_of(convolution, is_forward),
               .top = is_forward ? top : 2 - top,
               .left = is_forward ? left : 2 - left};
  plan.tiles_down = ceil_div(plan.direction.target.height, TILE);
  plan.tiles_across = ceil_div(plan.direction.target.width, TILE);
  plan.tiles = convolution->samples * plan.tiles_down * plan.tiles_across;
  int64_t bytes = larger(convolution->input.channels, convolution->output.channels) * sizeof(float);
  plan.zeros = memset(convolution->scratch(bytes), 0, bytes);
  int64_t flag_bytes = convolution->samples * sizeof(atomic_bool);
  plan.is_spoilt = memset(convolution->scratch(flag_bytes), 0, flag_bytes);
  return plan;
}

typedef struct Place {
  int64_t sample, down, across;
} Place;

static Place place_of(const Plan *plan, int64_t tile) {
  int64_t line = tile / plan->tiles_across;
  return (Place){line / plan->tiles_down, line % plan->tiles_down, tile % plan->tiles_across};
}

static void advance(const Plan *plan, Place *place) {
  if (++place->across == plan->tiles_across) {
    place->across = 0;
    if (++place->down == plan->tiles_down) {
      *place = (Place){place->sample + 1, 0, 0};
    }
  }
}

// Finds a tile's 6 x 6 pixels in the source, or its 4 x 4 in the target, from a channel on.
ALWAYS_INLINE void find_square(const Plan *plan, Place place, int size, int64_t channel, void *outside, void **square) {
  Images images = size == SPAN ? plan->direction.source : plan->direction.target;
  char *first = values_from(&images, channel).data;
  int64_t pixel_bytes = images.channels * (int64_t)(images.narrow ? sizeof *images.narrow : sizeof *images.data);
  int64_t top = place.down * TILE - (size == SPAN ? plan->top : 0);
  int64_t left = place.across * TILE - (size == SPAN ? plan->left : 0);
  for (int64_t y = top; y < top + size; y++) {
    uint64_t width = y >= 0 && y < images.height ? images.width : 0;
    int64_t line = (place.sample * images.height + y) * images.width;
    for (int64_t x = left; x < left + size; x++) {
      *square++ = (uint64_t)x < width ? first + (line + x) * pixel_bytes : outside;
    }
  }
}

// Points lie by group of channels, point, tile and channel, so that a product reads adjacent memory.
static int64_t point_stride(const Plan *plan, int64_t group) {
  return cache_friendly_stride(plan->block_tiles * group);
}

static int64_t points_length(const Plan *plan, int64_t channels, int64_t group) {
  return ceil_div(channels, group) * POINTS * point_stride(plan, group);
}

ALWAYS_INLINE void transform_tiles(const Plan *plan, Span tiles, int size, Span channels, int64_t group,
                                   float *points) {
  const ConvolutionLoops *loops = plan->direction.of->loops;
  void *square[POINTS];
  Transform transform = {
      .square = square, .point_stride = point_stride(plan, group), .is_narrow = plan->direction.source.narrow != NULL};
  Place place = place_of(plan, tiles.begin);
  for (int64_t tile = 0; tile < length_of(tiles); tile++, advance(plan, &place)) {
    find_square(plan, place, size, channels.begin, plan->zeros, square);
    transform.points = points + tile * group;
    for (transform.offset = 0; transform.offset < length_of(channels); transform.offset += group) {
      transform.count = smaller(group, length_of(channels) - transform.offset);
      (size == SPAN ? loops->input_to_points : loops->output_to_points)(&transform);
      transform.points += POINTS * transform.point_stride;
    }
  }
}

// Moves a block of the weight to its points, which are its matrices, or back. The input's gradient flips each filter.
typedef enum FilterMove { TO_POINTS, FLIPPED_TO_POINTS, FROM_POINTS, ADD_FROM_POINTS } FilterMove;

static void move_filters(const Plan *plan, const FilterBlock *block, FilterMove move) {
  const ConvolutionLoops *loops = plan->direction.of->loops;
  _Alignas(64) float taps[TAPS][FILTER_ROWS * PANEL];
  void *square[TAPS];
  for (int tap = 0; tap < TAPS; tap++) {
    square[tap] = taps[move == FLIPPED_TO_POINTS ? TAPS - 1 - tap : tap];
  }
  FilterBlock few = *block;
  few.rows = FILTER_ROWS;
  few.matrices = taps[0];
  few.matrix_stride = FILTER_ROWS * PANEL;
  Transform transform = {.square = square, .point_stride = block->matrix_stride, .count = FILTER_ROWS * few.columns};
  for (int64_t row = 0; row < block->rows; row += FILTER_ROWS) {
    few.weight = block->weight + row * block->row_stride;
    transform.points = block->matrices + row * block->columns;
    if (move == TO_POINTS || move == FLIPPED_TO_POINTS) {
      loops->unpack_filters(&few);
      loops->filter_to_points(&transform);
    } else {
      if (!loops->points_to_filter(&transform)) {
        plan->is_spoilt[0] = true;
      }
      loops->pack_filters(&few, move == ADD_FROM_POINTS);
    }
  }
}

// Roughly, the rows of the images that hold these tiles. The tiles may go beyond the last.
static PrefetchRows image_rows_of(const Plan *plan, const Images *images, Span tiles) {
  int64_t lines = plan->direction.of->samples * images->height, length = images->width * images->channels;
  Place first = place_of(plan, tiles.begin), last = place_of(plan, tiles.end - 1);
  int64_t begin = smaller(lines, first.sample * images->height + first.down * TILE);
  int64_t end = smaller(lines, last.sample * images->height + smaller(images->height, last.down * TILE + TILE + 1));
  return prefetch_values(images, begin * length, (end - begin) * length);
}

static Span next_tiles(Span tiles) { return (Span){tiles.end, tiles.end + length_of(tiles)}; }

// `later` is fetched after what the product names.
static void multiply_points(const ConvolutionLoops *loops, IndexedMatmul product, PrefetchRows later,
                            int64_t output_stride, int64_t left_stride, int64_t right_stride) {
  for (int point = 0; point < POINTS; point++) {
    if (product.upcoming.rows == 0) {
      product.upcoming = later;
      later.rows = 0;
    }
    loops->multiply(&product);
    product.output += output_stride;
    product.left += left_stride;
    product.right += right_stride;
  }
}

static void write_tiles(const Plan *plan, Span tiles, Span columns, float *sums) {
  void *square[TILE * TILE];
  float outside[PANEL];
  Transform transform = {.square = square,
                         .is_narrow = plan->direction.target.narrow != NULL,
                         .point_stride = point_stride(plan, length_of(columns)),
                         .count = length_of(columns),
                         .bias = plan->direction.bias ? plan->direction.bias + columns.begin : NULL};
  Place place = place_of(plan, tiles.begin);
  for (int64_t tile = 0; tile < length_of(tiles); tile++, advance(plan, &place)) {
    find_square(plan, place, TILE, columns.begin, outside, square);
    transform.points = sums + tile * transform.count;
    if (!plan->direction.of->loops->points_to_output(&transform)) {
      plan->is_spoilt[place.sample] = true;
    }
  }
}

static void convolve_panel(const Plan *plan, Span tiles, int64_t panel, bool has_filters) {
  const Direction *direction = &plan->direction;
  float *workspace = own_workspace(&plan->workspaces);
  Span columns = panel_of(panel, direction->target.channels);
  int64_t channels[KEPT_DEPTH], source_rows[MOST_TILES], panel_rows[MOST_TILES];
  list_multiples(channels, plan->depth, 1);
  list_multiples(source_rows, length_of(tiles), plan->depth);
  list_multiples(panel_rows, larger(length_of(tiles), plan->depth), length_of(columns));
  for (int64_t row = 0; row < direction->source.channels; row += plan->depth) {
    FilterBlock block = filter_block(direction, row, plan->depth, panel);
    block.matrices = workspace + plan->filters_at;
    block.matrix_stride = cache_friendly_stride(block.rows * block.columns);
    if (!has_filters) {
      move_filters(plan, &block, direction->is_forward ? TO_POINTS : FLIPPED_TO_POINTS);
    }
    IndexedMatmul product = {.output = workspace + plan->sums_at,
                             .left = workspace + row / plan->depth * POINTS * point_stride(plan, plan->depth),
                             .right = block.matrices,
                             .output_rows = panel_rows,
                             .left_rows = source_rows,
                             .left_columns = channels,
                             .right_rows = panel_rows,
                             .rows = length_of(tiles),
                             .depth = block.rows,
                             .columns = block.columns,
                             .accumulate = row > 0,
                             .upcoming = next_filter_block(direction, row, plan->depth, panel)};
    PrefetchRows later = {0};
    if (plan->keeps_filters) {
      product.upcoming = image_rows_of(plan, &direction->target, tiles);
      later = image_rows_of(plan, &direction->source, next_tiles(tiles));
    }
    multiply_points(direction->of->loops, product, later, point_stride(plan, block.columns),
                    point_stride(plan, plan->depth), block.matrix_stride);
  }
  write_tiles(plan, tiles, columns, workspace + plan->sums_at);
}

static void convolve_blocks(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  for (int64_t item = begin; item < end; item++) {
    Span tiles = share_of((Span){0, plan->tiles}, item / plan->panels, plan->blocks);
    if (item == begin || item % plan->panels == 0) {
      transform_tiles(plan, tiles, SPAN, (Span){0, plan->direction.source.channels}, plan->depth,
                      own_workspace(&plan->workspaces));
    }
    convolve_panel(plan, tiles, item % plan->panels, plan->keeps_filters && item > begin);
  }
}

static void skip_samples(Images *images, int64_t count) {
  if (images->narrow) {
    images->narrow += count * pixels_of(images) * images->channels;
  } else {
    images->data += count * pixels_of(images) * images->channels;
  }
}

// Only the spoilt samples, so that the others' bits do not depend on their batch.
static void repair_samples(const Plan *plan) {
  const FloatConvolution *whole = plan->direction.of;
  for (int64_t first = 0, end = 0; first < whole->samples; first = end + 1) {
    for (end = first; end < whole->samples && plan->is_spoilt[end];) {
      end++;
    }
    if (end > first) {
      FloatConvolution run = *whole;
      run.samples = end - first;
      skip_samples(&run.input, first);
      skip_samples(&run.output, first);
      if (plan->direction.is_forward) {
        convolve_widened(direct_convolution.forward, &run, &run.output);
      } else {
        convolve_widened(direct_convolution.input_gradient, &run, &run.input);
      }
    }
  }
}

static void convolve(const FloatConvolution *convolution, bool is_forward) {
  Plan plan = plan_for(convolution, is_forward);
  int64_t sources = plan.direction.source.channels, targets = plan.direction.target.channels;
  plan.panels = ceil_div(targets, PANEL);
  plan.keeps_filters = plan.panels == 1 && sources <= KEPT_DEPTH;
  plan.depth = plan.keeps_filters ? sources : DEPTH;
  plan.blocks =
      count_blocks(plan.tiles, plan.keeps_filters ? KEPT_TILE_CHANNELS / (sources + targets) : MOST_TILES, plan.panels);
  plan.block_tiles = ceil_div(plan.tiles, plan.blocks);
  plan.sums_at = points_length(&plan, sources, plan.depth);
  plan.filters_at = plan.sums_at + points_length(&plan, PANEL, PANEL);
  plan.workspaces = workspaces_new(convolution, (plan.filters_at + POINTS * cache_friendly_stride(plan.depth * PANEL)) *
                                                    sizeof(float));
  int64_t items = plan.blocks * plan.panels;
  parallel_for(items, convolution_grain(convolution, items), convolve_blocks, &plan);
  repair_samples(&plan);
}

static void forward(const FloatConvolution *convolution) { convolve(convolution, true); }
static void input_gradient(const FloatConvolution *convolution) { convolve(convolution, false); }

static void add_gradient(const void *context, const GradientShare *share) {
  const Plan *plan = context;
  const FloatConvolution *convolution = plan->direction.of;
  float *inputs = own_workspace(&plan->workspaces), *outputs = inputs + plan->sums_at;
  int64_t filters[CHANNEL_STEP], output_tiles[MOST_TILES], panel_rows[MOST_TILES];
  list_multiples(filters, CHANNEL_STEP, 1);
  list_multiples(output_tiles, length_of(share->rows), CHANNEL_STEP);
  transform_tiles(plan, share->rows, TILE, (Span){0, convolution->output.channels}, CHANNEL_STEP, outputs);
  for (int64_t panel = share->panels.begin; panel < share->panels.end; panel++) {
    Span columns = panel_of(panel, convolution->input.channels);
    list_multiples(panel_rows, larger(length_of(share->rows), CHANNEL_STEP), length_of(columns));
    transform_tiles(plan, share->rows, SPAN, columns, length_of(columns), inputs);
    for (int64_t filter = 0; filter < convolution->output.channels; filter += CHANNEL_STEP) {
      FilterBlock block = gradient_block(convolution, share->weight, filter, panel);
      block.matrices = inputs + plan->filters_at;
      block.matrix_stride = cache_friendly_stride(block.rows * block.columns);
      IndexedMatmul product = {.output = block.matrices,
                               .left = outputs + filter / CHANNEL_STEP * POINTS * point_stride(plan, CHANNEL_STEP),
                               .right = inputs,
                               .output_rows = panel_rows,
                               .left_rows = filters,
                               .left_columns = output_tiles,
                               .right_rows = panel_rows,
                               .rows = block.rows,
                               .depth = length_of(share->rows),
                               .columns = block.columns,
                               .upcoming = memory_of(&block)};
      // The first two products for a narrow input also fetch the next block's images.
      const Images *images = filter == 0 ? &convolution->output : &convolution->input;
      bool fetches = filter <= CHANNEL_STEP && convolution->input.channels <= PANEL;
      PrefetchRows later = fetches ? image_rows_of(plan, images, next_tiles(share->rows)) : (PrefetchRows){0};
      multiply_points(convolution->loops, product, later, block.matrix_stride, point_stride(plan, CHANNEL_STEP),
                      point_stride(plan, block.columns));
      move_filters(plan, &block, share->accumulate ? ADD_FROM_POINTS : FROM_POINTS);
    }
  }
}

static void weight_gradient(const FloatConvolution *convolution) {
  Plan plan = plan_for(convolution, true);
  // With few channels, a smaller block fits in the cache as a whole.
  int64_t most = convolution->input.channels + convolution->output.channels <= 2 * PANEL ? MOST_TILES / 2 : MOST_TILES;
  plan.block_tiles = smaller(plan.tiles, most);
  plan.sums_at = points_length(&plan, PANEL, PANEL);
  plan.filters_at = plan.sums_at + points_length(&plan, convolution->output.channels, CHANNEL_STEP);
  plan.workspaces = workspaces_new(
      convolution, (plan.filters_at + POINTS * cache_friendly_stride(CHANNEL_STEP * PANEL)) * sizeof(float));
  sum_weight_gradient(convolution, plan.tiles, most, add_gradient, &plan);
  if (plan.is_spoilt[0]) {
    convolve_widened(direct_convolution.weight_gradient, convolution, NULL);
  }
}

const ConvolutionMethod winograd_convolution = {suits,           beats_library, forward, input_gradient,
                                                weight_gradient, true,          true};
