// Convolution of images with very few channels, as in a network's first layer. One tap has too little to multiply, so
// a product runs over a whole filter. The input is small: it is copied with its padding, and then an element of a
// filter lies at the same offset from the corner of every window.
#include <string.h>

#include "kernels/cpu/nn/convolution/blocks.h"

enum { BLOCK_PIXELS = 96, MOST_DEPTH = 512, MOST_PARTS = 32, FEW_CHANNELS = 4 };

typedef struct Plan {
  const FloatConvolution *of;
  int64_t depth, filters, pixels;
  int64_t row_length, sample_length; // Of the padded input.
  int64_t offsets[MOST_DEPTH], table_rows[MOST_DEPTH];
  int64_t parts;
  float *padded;
  float *table; // The weight as a product needs it, or the parts of its gradient.
  Workspaces workspaces;
  Workspaces blocks; // For the floats of a block of narrow output.
} Plan;

static bool suits(const FloatConvolution *convolution) {
  const Window *window = &convolution->window;
  const Images *input = &convolution->input;
  return input->channels < CHANNEL_STEP && input->channels * taps_of(window) <= MOST_DEPTH &&
         convolution->output.channels % CHANNEL_STEP == 0 && window->rows.padding <= input->height &&
         window->columns.padding <= input->width;
}

static bool beats_library(const FloatConvolution *convolution) { return convolution->input.channels <= FEW_CHANNELS; }

static void plan_for(Plan *plan, const FloatConvolution *convolution) {
  const WindowAxis *rows = &convolution->window.rows, *columns = &convolution->window.columns;
  const Images *input = &convolution->input;
  plan->of = convolution;
  plan->filters = convolution->output.channels;
  plan->pixels = convolution->samples * pixels_of(&convolution->output);
  plan->row_length = (input->width + 2 * columns->padding) * input->channels;
  plan->sample_length = (input->height + 2 * rows->padding) * plan->row_length;
  plan->depth = 0;
  for (int64_t channel = 0; channel < input->channels; channel++) {
    for (int64_t i = 0; i < rows->size; i++) {
      for (int64_t j = 0; j < columns->size; j++) {
        plan->offsets[plan->depth++] =
            i * rows->dilation * plan->row_length + j * columns->dilation * input->channels + channel;
      }
    }
  }
  list_multiples(plan->table_rows, plan->depth, plan->filters);
  plan->padded = convolution->scratch(convolution->samples * plan->sample_length * sizeof(float));
  if (convolution->output.narrow) {
    plan->blocks = workspaces_new(convolution, BLOCK_PIXELS * plan->filters * sizeof(float));
  }
}

// Where products find the output from a pixel on.
static float *output_block(const Plan *plan, int64_t first) {
  return plan->of->output.narrow ? own_workspace(&plan->blocks) : plan->of->output.data + first * plan->filters;
}

// Fills that place, or empties it into the output.
static float *move_block(const Plan *plan, int64_t first, int64_t count, bool fills) {
  Tile stored = values_from(&plan->of->output, first * plan->filters);
  Tile block = {output_block(plan, first), DTYPE_FLOAT32, 1, 0};
  if (block.data != stored.data) {
    tile_copy(fills ? &block : &stored, fills ? &stored : &block, 1, count * plan->filters);
  }
  return block.data;
}

static void copy_sample(const Plan *plan, int64_t sample, bool to_padded) {
  const Images *input = &plan->of->input;
  const Window *window = &plan->of->window;
  int64_t length = input->width * input->channels;
  float *padded = plan->padded + sample * plan->sample_length + window->rows.padding * plan->row_length +
                  window->columns.padding * input->channels;
  Tile rows = values_from(input, sample * input->height * length), copy = {padded, DTYPE_FLOAT32, 1, plan->row_length};
  rows.row_stride = length;
  tile_copy(to_padded ? &copy : &rows, to_padded ? &rows : &copy, input->height, length);
}

static void pad_samples(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  for (int64_t sample = begin; sample < end; sample++) {
    memset(plan->padded + sample * plan->sample_length, 0, plan->sample_length * sizeof(float));
    copy_sample(plan, sample, true);
  }
}

static void list_corners(const Plan *plan, int64_t first, int64_t count, int64_t *corners) {
  Images output = plan->of->output;
  int64_t down = plan->of->window.rows.stride * plan->row_length;
  int64_t across = plan->of->window.columns.stride * plan->of->input.channels;
  int64_t sample = first / pixels_of(&output), y = first / output.width % output.height, x = first % output.width;
  for (int64_t i = 0; i < count; x = 0) {
    for (int64_t line = sample * plan->sample_length + y * down; x < output.width && i < count; x++) {
      corners[i++] = line + x * across;
    }
    if (++y == output.height) {
      y = 0;
      sample++;
    }
  }
}

// The output of the block after the one at `first`, which is far larger than its input.
static PrefetchRows next_output(const Plan *plan, int64_t first, int64_t end) {
  int64_t next = smaller(first + BLOCK_PIXELS, end), length = smaller(BLOCK_PIXELS, end - next) * plan->filters;
  return prefetch_values(&plan->of->output, next * plan->filters, length);
}

static void forward_pixels(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  int64_t corners[BLOCK_PIXELS], output_rows[BLOCK_PIXELS];
  list_multiples(output_rows, BLOCK_PIXELS, plan->filters);
  for (int64_t first = begin; first < end; first += BLOCK_PIXELS) {
    IndexedMatmul product = {.output = output_block(plan, first),
                             .left = plan->padded,
                             .right = plan->table,
                             .output_rows = output_rows,
                             .left_rows = corners,
                             .left_columns = plan->offsets,
                             .right_rows = plan->table_rows,
                             .rows = smaller(BLOCK_PIXELS, end - first),
                             .depth = plan->depth,
                             .columns = plan->filters,
                             .bias = plan->of->bias,
                             .upcoming = next_output(plan, first, end)};
    list_corners(plan, first, product.rows, corners);
    plan->of->loops->multiply(&product);
    move_block(plan, first, product.rows, false);
  }
}

static void forward(const FloatConvolution *convolution) {
  Plan plan;
  plan_for(&plan, convolution);
  plan.table = convolution->scratch(plan.depth * plan.filters * sizeof(float));
  for (int64_t filter = 0; filter < plan.filters; filter++) {
    for (int64_t k = 0; k < plan.depth; k++) {
      plan.table[k * plan.filters + filter] = convolution->weight[filter * plan.depth + k];
    }
  }
  parallel_for(convolution->samples, parallel_grain(plan.sample_length), pad_samples, &plan);
  parallel_for(plan.pixels, parallel_grain(plan.filters), forward_pixels, &plan);
}

static int64_t padded_depth(const Plan *plan) { return ceil_div(plan->depth, CHANNEL_STEP) * CHANNEL_STEP; }

// A product gives the gradient of each window, which is then added where the window lies. Windows overlap, so threads
// share out whole samples.
static void input_gradient_samples(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  int64_t width = padded_depth(plan), pixels = pixels_of(&plan->of->output);
  int64_t corners[BLOCK_PIXELS], output_rows[BLOCK_PIXELS], window_rows[BLOCK_PIXELS];
  float *windows = own_workspace(&plan->workspaces);
  int64_t *filters = (int64_t *)(windows + BLOCK_PIXELS * width), *filter_rows = filters + plan->filters;
  list_multiples(output_rows, BLOCK_PIXELS, plan->filters);
  list_multiples(window_rows, BLOCK_PIXELS, width);
  list_multiples(filters, plan->filters, 1);
  list_multiples(filter_rows, plan->filters, width);
  for (int64_t sample = begin; sample < end; sample++) {
    memset(plan->padded + sample * plan->sample_length, 0, plan->sample_length * sizeof(float));
    for (int64_t first = sample * pixels; first < (sample + 1) * pixels; first += BLOCK_PIXELS) {
      int64_t count = smaller(BLOCK_PIXELS, (sample + 1) * pixels - first);
      IndexedMatmul product = {.output = windows,
                               .left = move_block(plan, first, count, true),
                               .right = plan->table,
                               .output_rows = window_rows,
                               .left_rows = output_rows,
                               .left_columns = filters,
                               .right_rows = filter_rows,
                               .rows = count,
                               .depth = plan->filters,
                               .columns = width,
                               .upcoming = next_output(plan, first, end * pixels)};
      plan->of->loops->multiply(&product);
      list_corners(plan, first, product.rows, corners);
      for (int64_t k = 0; k < plan->depth; k++) {
        float *padded = plan->padded + plan->offsets[k];
        for (int64_t i = 0; i < product.rows; i++) {
          padded[corners[i]] += windows[i * width + k];
        }
      }
    }
    copy_sample(plan, sample, false);
  }
}

static void input_gradient(const FloatConvolution *convolution) {
  Plan plan;
  plan_for(&plan, convolution);
  int64_t width = padded_depth(&plan), bytes = plan.filters * width * sizeof(float);
  plan.table = memset(convolution->scratch(bytes), 0, bytes);
  for (int64_t filter = 0; filter < plan.filters; filter++) {
    memcpy(plan.table + filter * width, convolution->weight + filter * plan.depth, plan.depth * sizeof(float));
  }
  plan.workspaces =
      workspaces_new(convolution, BLOCK_PIXELS * width * sizeof(float) + 2 * plan.filters * sizeof(int64_t));
  parallel_for(convolution->samples, convolution_grain(convolution, convolution->samples), input_gradient_samples,
               &plan);
}

// A part has a row for each element of a filter, and a last row for the bias.
static int64_t part_length(const Plan *plan) { return (plan->depth + 1) * plan->filters; }

static void weight_gradient_parts(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  int64_t corners[BLOCK_PIXELS], output_rows[BLOCK_PIXELS];
  list_multiples(output_rows, BLOCK_PIXELS, plan->filters);
  for (int64_t part = begin; part < end; part++) {
    float *table = memset(plan->table + part * part_length(plan), 0, part_length(plan) * sizeof(float));
    Span pixels = share_of((Span){0, plan->pixels}, part, plan->parts);
    for (int64_t first = pixels.begin; first < pixels.end; first += BLOCK_PIXELS) {
      int64_t count = smaller(BLOCK_PIXELS, pixels.end - first);
      IndexedMatmul product = {.output = table,
                               .left = plan->padded,
                               .right = move_block(plan, first, count, true),
                               .output_rows = plan->table_rows,
                               .left_rows = plan->offsets,
                               .left_columns = corners,
                               .right_rows = output_rows,
                               .rows = plan->depth,
                               .depth = count,
                               .columns = plan->filters,
                               .accumulate = true,
                               .upcoming = next_output(plan, first, pixels.end)};
      list_corners(plan, first, product.depth, corners);
      plan->of->loops->multiply(&product);
      if (plan->of->bias) {
        plan->of->loops->add_rows(table + plan->depth * plan->filters, product.right, product.depth, plan->filters,
                                  plan->filters);
      }
    }
  }
}

static void weight_gradient(const FloatConvolution *convolution) {
  Plan plan;
  plan_for(&plan, convolution);
  plan.parts = smaller(ceil_div(plan.pixels, 8 * BLOCK_PIXELS), MOST_PARTS);
  int64_t length = part_length(&plan);
  plan.table = convolution->scratch(plan.parts * length * sizeof(float));
  parallel_for(convolution->samples, parallel_grain(plan.sample_length), pad_samples, &plan);
  parallel_for(plan.parts, 1, weight_gradient_parts, &plan);
  convolution->loops->add_rows(plan.table, plan.table + length, plan.parts - 1, length, length);
  for (int64_t filter = 0; filter < plan.filters; filter++) {
    for (int64_t k = 0; k < plan.depth; k++) {
      convolution->weight[filter * plan.depth + k] = plan.table[k * plan.filters + filter];
    }
  }
  if (convolution->bias) {
    memcpy(convolution->bias, plan.table + plan.depth * plan.filters, plan.filters * sizeof(float));
  }
}

const ConvolutionMethod few_channels_convolution = {suits,           beats_library, forward, input_gradient,
                                                    weight_gradient, true,          false};
