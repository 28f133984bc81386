// Convolution as one matrix product for each tap, over the pairs of an input and an output pixel that the tap joins.
// Padding and the gaps of a stride join nothing, so they cost nothing; on a small image that is most of the window.
#include <string.h>

#include "kernels/cpu/nn/convolution/blocks.h"

// A block's matrices, or its gathered inputs, have at most so many rows over all taps, to stay in the second-level
// cache.
enum { MATRIX_ROWS = 1024, GATHERED_ROWS = 2304 };
enum { BLOCK_PIXELS = 512, GRADIENT_PIXELS = 256, MOST_DEPTH = 256, SMALL_IMAGE_PIXELS = 256 };

// For each tap, the offsets of the pixels that it joins.
typedef struct Pairs {
  int64_t counts[MOST_TAPS];
  int64_t *sources, *targets; // BLOCK_PIXELS for each tap.
} Pairs;

typedef struct Plan {
  Direction direction;
  int64_t taps, depth, blocks, panels;
  int64_t *source_rows, *source_columns; // For each position in the target and each tap, or -1.
  Workspaces workspaces;
} Plan;

static bool suits(const FloatConvolution *convolution) {
  return convolution->input.channels % CHANNEL_STEP == 0 && convolution->output.channels % CHANNEL_STEP == 0 &&
         taps_of(&convolution->window) <= MOST_TAPS;
}

// On large images the weight and the padding hardly matter. For signals with long filters, the library's weight
// gradient takes half as long again.
static bool beats_library(const FloatConvolution *convolution) {
  bool is_long_filter =
      convolution->input.height == 1 && convolution->window.columns.size > 3 && convolution->window.columns.stride == 1;
  return (is_long_filter && convolution->is_weight_gradient) ||
         (smaller(convolution->input.channels, convolution->output.channels) >= PANEL &&
          pixels_of(&convolution->output) <= SMALL_IMAGE_PIXELS);
}

static int64_t *list_sources(const Direction *direction, const WindowAxis *axis, int64_t sources, int64_t targets) {
  int64_t bytes = targets * axis->size * sizeof(int64_t);
  int64_t *list = memset(direction->of->scratch(bytes), -1, bytes);
  int64_t inputs = direction->is_forward ? sources : targets, outputs = direction->is_forward ? targets : sources;
  for (int64_t output = 0; output < outputs; output++) {
    Span taps = window_taps_inside(axis, output, inputs);
    for (int64_t tap = taps.begin; tap < taps.end; tap++) {
      int64_t input = window_tap(axis, output, tap);
      list[(direction->is_forward ? output : input) * axis->size + tap] = direction->is_forward ? input : output;
    }
  }
  return list;
}

// A workspace holds the lists of the pairs, and then `floats`.
static Plan plan_for(const FloatConvolution *convolution, bool is_forward, int64_t floats) {
  Plan plan = {.direction = direction_of(convolution, is_forward), .taps = taps_of(&convolution->window)};
  const Images *source = &plan.direction.source, *target = &plan.direction.target;
  plan.source_rows = list_sources(&plan.direction, &convolution->window.rows, source->height, target->height);
  plan.source_columns = list_sources(&plan.direction, &convolution->window.columns, source->width, target->width);
  plan.workspaces =
      workspaces_new(convolution, 2 * plan.taps * BLOCK_PIXELS * sizeof(int64_t) + floats * sizeof(float));
  return plan;
}

static float *own_floats(const Plan *plan) {
  return (float *)((int64_t *)own_workspace(&plan->workspaces) + 2 * plan->taps * BLOCK_PIXELS);
}

// The targets are counted from the first of `pixels`.
static Pairs list_pairs(const Plan *plan, Span pixels, int64_t target_stride) {
  Images source = plan->direction.source, target = plan->direction.target;
  int64_t height = plan->direction.of->window.rows.size, width = plan->direction.of->window.columns.size;
  Pairs pairs = {.sources = own_workspace(&plan->workspaces)};
  pairs.targets = pairs.sources + plan->taps * BLOCK_PIXELS;
  for (int64_t line = pixels.begin / target.width; line * target.width < pixels.end; line++) {
    int64_t sample = line / target.height, y = line % target.height, first = line * target.width;
    Span xs = {larger(0, pixels.begin - first), smaller(target.width, pixels.end - first)};
    for (int64_t i = 0; i < height; i++) {
      int64_t row = plan->source_rows[y * height + i];
      for (int64_t j = 0; row >= 0 && j < width; j++) {
        int64_t tap = i * width + j, at = tap * BLOCK_PIXELS + pairs.counts[tap];
        for (int64_t x = xs.begin; x < xs.end; x++) {
          int64_t column = plan->source_columns[x * width + j];
          pairs.sources[at] = ((sample * source.height + row) * source.width + column) * source.channels;
          pairs.targets[at] = (first + x - pixels.begin) * target_stride;
          at += column >= 0;
        }
        pairs.counts[tap] = at - tap * BLOCK_PIXELS;
      }
    }
  }
  return pairs;
}

static void start_pixels(const Direction *direction, Span pixels, Span columns) {
  for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++) {
    float *to = direction->target.data + pixel * direction->target.channels + columns.begin;
    if (direction->bias) {
      memcpy(to, direction->bias + columns.begin, length_of(columns) * sizeof(float));
    } else {
      memset(to, 0, length_of(columns) * sizeof(float));
    }
  }
}

static void convolve_panel(const Plan *plan, const Pairs *pairs, Span pixels, int64_t panel) {
  const Direction *direction = &plan->direction;
  Span columns = panel_of(panel, direction->target.channels);
  int64_t channels[MOST_DEPTH], matrix_rows[MOST_DEPTH];
  list_multiples(channels, plan->depth, 1);
  list_multiples(matrix_rows, plan->depth, length_of(columns));
  IndexedMatmul product = {.output = direction->target.data + pixels.begin * direction->target.channels + columns.begin,
                           .left_columns = channels,
                           .right_rows = matrix_rows,
                           .columns = length_of(columns),
                           .accumulate = pairs->counts[0] < length_of(pixels),
                           .bias = direction->bias ? direction->bias + columns.begin : NULL};
  if (product.accumulate) {
    start_pixels(direction, pixels, columns);
  }
  for (int64_t row = 0; row < direction->source.channels; row += plan->depth) {
    FilterBlock block = filter_block(direction, row, plan->depth, panel);
    block.matrices = own_floats(plan);
    block.matrix_stride = cache_friendly_stride(block.rows * block.columns);
    direction->of->loops->unpack_filters(&block);
    product.upcoming = next_filter_block(direction, row, plan->depth, panel);
    product.left = direction->source.data + row;
    product.depth = block.rows;
    for (int64_t tap = 0; tap < plan->taps; tap++) {
      product.output_rows = pairs->targets + tap * BLOCK_PIXELS;
      product.left_rows = pairs->sources + tap * BLOCK_PIXELS;
      product.right = block.matrices + tap * block.matrix_stride;
      product.rows = pairs->counts[tap];
      direction->of->loops->multiply(&product);
      product.accumulate = true;
    }
  }
}

static void convolve_blocks(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  Span all = {0, plan->direction.of->samples * pixels_of(&plan->direction.target)};
  for (int64_t block = begin / plan->panels; block * plan->panels < end; block++) {
    Span pixels = share_of(all, block, plan->blocks);
    Pairs pairs = list_pairs(plan, pixels, plan->direction.target.channels);
    int64_t first = block * plan->panels;
    for (int64_t item = larger(begin, first); item < smaller(end, first + plan->panels); item++) {
      convolve_panel(plan, &pairs, pixels, item - first);
    }
  }
}

static void convolve(const FloatConvolution *convolution, bool is_forward) {
  int64_t taps = taps_of(&convolution->window);
  int64_t depth = smaller(MOST_DEPTH, MATRIX_ROWS / taps / CHANNEL_STEP * CHANNEL_STEP);
  Plan plan = plan_for(convolution, is_forward, taps * cache_friendly_stride(depth * PANEL));
  plan.depth = depth;
  plan.panels = ceil_div(plan.direction.target.channels, PANEL);
  plan.blocks = count_blocks(convolution->samples * pixels_of(&plan.direction.target), BLOCK_PIXELS, plan.panels);
  int64_t items = plan.blocks * plan.panels;
  parallel_for(items, convolution_grain(convolution, items), convolve_blocks, &plan);
}

static void forward(const FloatConvolution *convolution) { convolve(convolution, true); }
static void input_gradient(const FloatConvolution *convolution) { convolve(convolution, false); }

ALWAYS_INLINE void copy_channels(float *to, const float *from, int64_t count) {
  for (int64_t i = 0; i < count; i += CHANNEL_STEP) {
    memcpy(to + i, from + i, CHANNEL_STEP * sizeof(float));
  }
}

// The gradient's products run down the pixels. Pixels of many channels lie so far apart that they share a few sets of
// the cache, so their parts are first copied side by side: the output's by filters, and the input's by taps.
VECTORISED static void gather_outputs(float *to, const Images *output, Span pixels) {
  for (int64_t pixel = 0; pixel < length_of(pixels); pixel++) {
    const float *from = output->data + (pixels.begin + pixel) * output->channels;
    for (int64_t filter = 0; filter < output->channels; filter += CHANNEL_STEP) {
      copy_channels(to + filter * (length_of(pixels) | 1) + pixel * CHANNEL_STEP, from + filter, CHANNEL_STEP);
    }
  }
}

VECTORISED static void gather_inputs(float *to, const Plan *plan, const Pairs *pairs, Span columns) {
  const float *from = plan->direction.source.data + columns.begin;
  for (int64_t tap = 0; tap < plan->taps; tap++) {
    for (int64_t i = 0; i < pairs->counts[tap]; i++, to += length_of(columns)) {
      copy_channels(to, from + pairs->sources[tap * BLOCK_PIXELS + i], length_of(columns));
    }
  }
}

static int64_t gradient_pixels(int64_t taps) { return smaller(GRADIENT_PIXELS, larger(PANEL, GATHERED_ROWS / taps)); }

static void add_gradient(const void *context, const GradientShare *share) {
  const Plan *plan = context;
  const FloatConvolution *convolution = plan->direction.of;
  float *matrices = own_floats(plan), *inputs = matrices + plan->taps * cache_friendly_stride(CHANNEL_STEP * PANEL);
  float *outputs = inputs + plan->taps * gradient_pixels(plan->taps) * PANEL;
  bool gathers_inputs = convolution->input.channels > PANEL;
  Pairs pairs = list_pairs(plan, share->rows, CHANNEL_STEP);
  gather_outputs(outputs, &convolution->output, share->rows);
  int64_t filters[CHANNEL_STEP], panel_rows[GRADIENT_PIXELS];
  list_multiples(filters, CHANNEL_STEP, 1);
  for (int64_t panel = share->panels.begin; panel < share->panels.end; panel++) {
    Span columns = panel_of(panel, convolution->input.channels);
    list_multiples(panel_rows, GRADIENT_PIXELS, length_of(columns));
    if (gathers_inputs) {
      gather_inputs(inputs, plan, &pairs, columns);
    }
    for (int64_t filter = 0; filter < convolution->output.channels; filter += CHANNEL_STEP) {
      FilterBlock block = gradient_block(convolution, share->weight, filter, panel);
      block.matrices = matrices;
      block.matrix_stride = cache_friendly_stride(block.rows * block.columns);
      IndexedMatmul product = {.left = outputs + filter * (length_of(share->rows) | 1),
                               .right = gathers_inputs ? inputs : convolution->input.data + columns.begin,
                               .output_rows = panel_rows,
                               .left_rows = filters,
                               .rows = block.rows,
                               .columns = block.columns,
                               .upcoming = memory_of(&block)};
      for (int64_t tap = 0; tap < plan->taps; tap++) {
        product.output = matrices + tap * block.matrix_stride;
        product.left_columns = pairs.targets + tap * BLOCK_PIXELS;
        product.right_rows = gathers_inputs ? panel_rows : pairs.sources + tap * BLOCK_PIXELS;
        product.depth = pairs.counts[tap];
        convolution->loops->multiply(&product);
        product.right += gathers_inputs ? product.depth * block.columns : 0;
      }
      convolution->loops->pack_filters(&block, share->accumulate);
    }
  }
}

static void weight_gradient(const FloatConvolution *convolution) {
  int64_t taps = taps_of(&convolution->window), pixels = gradient_pixels(taps);
  int64_t gathered = taps * pixels * PANEL + (pixels | 1) * convolution->output.channels;
  Plan plan = plan_for(convolution, true, taps * cache_friendly_stride(CHANNEL_STEP * PANEL) + gathered);
  sum_weight_gradient(convolution, convolution->samples * pixels_of(&convolution->output), pixels, add_gradient, &plan);
}

const ConvolutionMethod direct_convolution = {suits,           beats_library, forward, input_gradient,
                                              weight_gradient, false,         true};
