#include "kernels/cpu/nn/convolution/blocks.h"

#include <math.h>
#include <string.h>

// A loop of products does this many multiply-adds in the time that a light loop takes for an element.
enum { PRODUCTS_PER_ELEMENT = 16, BIAS_PIXELS = 128 };

void list_multiples(int64_t *list, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; i++) {
    list[i] = i * step;
  }
}

int64_t taps_inside(const WindowAxis *axis, int64_t input_length, int64_t output_length) {
  int64_t count = 0;
  for (int64_t position = 0; position < output_length; position++) {
    count += larger(0, length_of(window_taps_inside(axis, position, input_length)));
  }
  return count;
}

Workspaces workspaces_new(const FloatConvolution *convolution, int64_t bytes) {
  int64_t aligned = ceil_div(bytes, 64) * 64;
  return (Workspaces){convolution->scratch(aligned * parallel_threads()), aligned};
}

void *own_workspace(const Workspaces *workspaces) {
  return workspaces->data + parallel_thread_index() * workspaces->bytes;
}

int64_t convolution_grain(const FloatConvolution *convolution, int64_t items) {
  int64_t outputs = convolution->samples * pixels_of(&convolution->output) * convolution->output.channels;
  return parallel_grain(outputs / items * convolution->input.channels * taps_of(&convolution->window) /
                        PRODUCTS_PER_ELEMENT);
}

int64_t count_blocks(int64_t count, int64_t most, int64_t panels) {
  int64_t blocks = ceil_div(count, most), threads = parallel_threads();
  while (blocks < count && blocks * panels % threads != 0 && blocks * panels < 8 * threads) {
    blocks++;
  }
  return blocks;
}

void convolve_widened(void (*pass)(const FloatConvolution *), const FloatConvolution *convolution,
                      const Images *written) {
  FloatConvolution wide = *convolution;
  const Images *given[] = {&convolution->input, &convolution->output};
  Images *copies[] = {&wide.input, &wide.output};
  Tile from = {0}, to = {0};
  int64_t results = 0;
  for (int i = 0; i < 2 && given[i]->narrow; i++) {
    int64_t count = convolution->samples * pixels_of(given[i]) * given[i]->channels;
    copies[i]->data = convolution->scratch(count * sizeof(float));
    copies[i]->narrow = NULL;
    Tile narrow = values_from(given[i], 0), copy = values_from(copies[i], 0);
    if (given[i] == written) {
      from = copy, to = narrow, results = count;
    } else {
      tile_copy(&copy, &narrow, 1, count);
    }
  }
  pass(&wide);
  if (results > 0) {
    tile_copy(&to, &from, 1, results);
  }
}

Direction direction_of(const FloatConvolution *convolution, bool is_forward) {
  return is_forward ? (Direction){convolution, true, convolution->input, convolution->output, convolution->bias}
                    : (Direction){convolution, false, convolution->output, convolution->input, NULL};
}

FilterBlock filter_block(const Direction *direction, int64_t row, int64_t depth, int64_t panel) {
  int64_t taps = taps_of(&direction->of->window), filter_length = direction->of->input.channels * taps;
  FilterBlock block = {.taps = taps,
                       .rounds = direction->of->rounds_weight,
                       .rows = smaller(depth, direction->source.channels - row),
                       .columns = length_of(panel_of(panel, direction->target.channels)),
                       .row_stride = direction->is_forward ? taps : filter_length,
                       .column_stride = direction->is_forward ? filter_length : taps};
  block.weight = direction->of->weight + row * block.row_stride + panel * PANEL * block.column_stride;
  return block;
}

PrefetchRows memory_of(const FilterBlock *block) {
  return block->row_stride == block->taps
             ? (PrefetchRows){block->weight, block->columns, block->rows * block->taps, block->column_stride, 0}
             : (PrefetchRows){block->weight, block->rows, block->columns * block->taps, block->row_stride, 0};
}

PrefetchRows next_filter_block(const Direction *direction, int64_t row, int64_t depth, int64_t panel) {
  bool ends_panel = row + depth >= direction->source.channels;
  if (ends_panel && (panel + 1) * PANEL >= direction->target.channels) {
    return (PrefetchRows){0};
  }
  FilterBlock next = filter_block(direction, ends_panel ? 0 : row + depth, depth, panel + ends_panel);
  return memory_of(&next);
}

FilterBlock gradient_block(const FloatConvolution *convolution, float *weight, int64_t filter, int64_t panel) {
  FloatConvolution with_weight = *convolution;
  with_weight.weight = weight;
  Direction direction = direction_of(&with_weight, false);
  return filter_block(&direction, filter, CHANNEL_STEP, panel);
}

typedef struct GradientSum {
  const FloatConvolution *of;
  int64_t rows, most_rows, parts, panels, length;
  float *later_parts; // The first part is summed in the result itself.
  float *biases;      // One for each part.
  void (*add)(const void *context, const GradientShare *share);
  const void *context;
} GradientSum;

// Takes the same share of the output as the rows do, which the cache therefore holds.
static void add_to_bias(const GradientSum *sum, Span rows, float *bias) {
  const Images *output = &sum->of->output;
  double pixels_per_row = (double)(sum->of->samples * pixels_of(output)) / (double)sum->rows;
  int64_t end = llround((double)rows.end * pixels_per_row);
  for (int64_t pixel = llround((double)rows.begin * pixels_per_row); pixel < end; pixel += BIAS_PIXELS) {
    int64_t count = smaller(BIAS_PIXELS, end - pixel), channels = output->channels;
    if (output->narrow) {
      sum->of->loops->add_narrow_rows(bias, output->narrow + pixel * channels, count, channels);
    } else {
      sum->of->loops->add_rows(bias, output->data + pixel * channels, count, channels, channels);
    }
  }
}

static void sum_shares(void *context, int64_t begin, int64_t end) {
  const GradientSum *sum = context;
  for (int64_t part = begin / sum->panels; part * sum->panels < end; part++) {
    Span rows = share_of((Span){0, sum->rows}, part, sum->parts);
    GradientShare share = {
        .panels = {larger(0, begin - part * sum->panels), smaller(sum->panels, end - part * sum->panels)},
        .weight = part == 0 ? sum->of->weight : sum->later_parts + (part - 1) * sum->length};
    for (int64_t block = 0, blocks = ceil_div(length_of(rows), sum->most_rows); block < blocks; block++) {
      share.rows = share_of(rows, block, blocks);
      share.accumulate = block > 0;
      sum->add(sum->context, &share);
      if (sum->biases && share.panels.begin == 0) {
        add_to_bias(sum, share.rows, sum->biases + part * sum->of->output.channels);
      }
    }
  }
}

static void add_later_parts(void *context, int64_t begin, int64_t end) {
  const GradientSum *sum = context;
  sum->of->loops->add_rows(sum->of->weight + begin * CHANNEL_STEP, sum->later_parts + begin * CHANNEL_STEP,
                           sum->parts - 1, (end - begin) * CHANNEL_STEP, sum->length);
}

void sum_weight_gradient(const FloatConvolution *convolution, int64_t rows, int64_t most_rows,
                         void (*add)(const void *context, const GradientShare *share), const void *context) {
  int64_t filters = convolution->output.channels;
  GradientSum sum = {.of = convolution,
                     .rows = rows,
                     .most_rows = most_rows,
                     .panels = ceil_div(convolution->input.channels, PANEL),
                     .length = filters * convolution->input.channels * taps_of(&convolution->window),
                     .add = add,
                     .context = context};
  // A part must have rows enough to pay for its copy of the weight.
  sum.parts = smaller(count_blocks(rows, rows, sum.panels), ceil_div(rows, most_rows / 2));
  int64_t items = sum.parts * sum.panels;
  sum.later_parts = sum.parts > 1 ? convolution->scratch((sum.parts - 1) * sum.length * sizeof(float)) : NULL;
  int64_t bias_bytes = sum.parts * filters * sizeof(float);
  sum.biases = convolution->bias ? memset(convolution->scratch(bias_bytes), 0, bias_bytes) : NULL;
  parallel_for(items, convolution_grain(convolution, items), sum_shares, &sum);
  if (sum.later_parts) {
    parallel_for(sum.length / CHANNEL_STEP, parallel_grain(CHANNEL_STEP * sum.parts), add_later_parts, &sum);
  }
  if (convolution->bias) {
    memset(convolution->bias, 0, filters * sizeof(float));
    convolution->loops->add_rows(convolution->bias, sum.biases, sum.parts, filters, filters);
  }
}
