// The input is small, so it is copied with its padding, and then no loop needs to test for an edge. Vectors run along
// the filters. A table holds the filters as columns: one row for each tap, and a last row for the bias.
#include "kernels/cpu/thin_convolution.h"

#include <string.h>

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

enum { LANES = 16, MOST_TAPS = 32, TILE_PIXELS = 4, TILE_TAPS = 5, MOST_PARTS = 32 };

typedef struct Plan {
  const ThinConvolution *of;
  int64_t taps, filters, lines, pixels;
  int64_t row_length, padded_height, pixel_step;
  int64_t offsets[MOST_TAPS + TILE_TAPS]; // From a window's first tap to each, in the padded input.
  int64_t parts, table_length;            // The weight gradient is summed in parts, each with a table of its own.
  float *tables, *padded;
} Plan;

static int64_t count_taps(const Array *weight) { return array_numel(weight) / weight->shape[0]; }

bool thin_convolution_suits(const ThinConvolution *convolution) {
  const Window *window = convolution->window;
  const Array *input = convolution->input, *weight = convolution->weight;
  return input->dtype == DTYPE_FLOAT32 && input->shape[1] == weight->shape[1] && input->shape[1] < LANES / 2 &&
         count_taps(weight) <= MOST_TAPS && weight->shape[0] % LANES == 0 && window->rows.padding <= input->shape[2] &&
         window->columns.padding <= input->shape[3];
}

static Plan plan_for(const ThinConvolution *convolution) {
  const WindowAxis *rows = &convolution->window->rows, *columns = &convolution->window->columns;
  const int64_t *input = convolution->input->shape, *output = convolution->output->shape;
  Plan plan = {.of = convolution,
               .taps = count_taps(convolution->weight),
               .filters = output[1],
               .lines = output[0] * output[2],
               .pixels = output[3],
               .row_length = (input[3] + 2 * columns->padding) * input[1],
               .padded_height = input[2] + 2 * rows->padding,
               .pixel_step = columns->stride * input[1],
               .tables = convolution->scratch};
  plan.parts = smaller(smaller(1 + array_numel(convolution->output) / PARALLEL_GRAIN, plan.lines), MOST_PARTS);
  plan.table_length = (plan.taps + 1) * plan.filters;
  for (int64_t tap = 0; tap < plan.taps; tap++) {
    int64_t j = tap % columns->size, i = tap / columns->size % rows->size, channel = tap / columns->size / rows->size;
    plan.offsets[tap] = i * rows->dilation * plan.row_length + j * columns->dilation * input[1] + channel;
  }
  return plan;
}

int64_t thin_convolution_scratch_bytes(const ThinConvolution *convolution) {
  Plan plan = plan_for(convolution);
  int64_t padded = convolution->input->shape[0] * plan.padded_height * plan.row_length;
  return (plan.parts * plan.table_length + padded) * (int64_t)sizeof(float);
}

static void pad_samples(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  const int64_t *shape = plan->of->input->shape;
  const Window *window = plan->of->window;
  int64_t length = shape[3] * shape[1], sample_length = plan->padded_height * plan->row_length;
  for (int64_t sample = begin; sample < end; sample++) {
    float *padded = memset(plan->padded + sample * sample_length, 0, sample_length * sizeof(float));
    padded += window->rows.padding * plan->row_length + window->columns.padding * shape[1];
    const float *rows = (const float *)plan->of->input->data + sample * shape[2] * length;
    for (int64_t row = 0; row < shape[2]; row++) {
      memcpy(padded + row * plan->row_length, rows + row * length, length * sizeof(float));
    }
  }
}

static void pad_input(Plan *plan) {
  plan->padded = plan->tables + plan->parts * plan->table_length;
  parallel_for(plan->of->input->shape[0], parallel_grain(plan->padded_height * plan->row_length), pad_samples, plan);
}

ALWAYS_INLINE const float *first_window(const Plan *plan, int64_t line) {
  int64_t height = plan->of->output->shape[2];
  int64_t row = line / height * plan->padded_height + line % height * plan->of->window->rows.stride;
  return plan->padded + row * plan->row_length;
}

ALWAYS_INLINE void forward_tile(const Plan *plan, float *restrict output, const float *window, const float *table,
                                int pixels) {
  float sums[TILE_PIXELS][LANES];
#pragma GCC unroll 4
  for (int p = 0; p < pixels; p++) {
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) {
      sums[p][lane] = table[plan->taps * plan->filters + lane];
    }
  }
  for (int64_t tap = 0; tap < plan->taps; tap++) {
    const float *values = window + plan->offsets[tap];
#pragma GCC unroll 4
    for (int p = 0; p < pixels; p++) {
      float value = values[p * plan->pixel_step];
#pragma omp simd
      for (int lane = 0; lane < LANES; lane++) {
        sums[p][lane] += value * table[tap * plan->filters + lane];
      }
    }
  }
#pragma GCC unroll 4
  for (int p = 0; p < pixels; p++) {
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) {
      output[p * plan->filters + lane] = sums[p][lane];
    }
  }
}

MULTIPLY_ADD VECTORISED static void forward_lines(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  for (int64_t line = begin; line < end; line++) {
    const float *windows = first_window(plan, line);
    for (int64_t x = 0; x < plan->pixels;) {
      float *output = (float *)plan->of->output->data + (line * plan->pixels + x) * plan->filters;
      bool is_whole = x + TILE_PIXELS <= plan->pixels;
      for (int64_t filter = 0; filter < plan->filters; filter += LANES) {
        if (is_whole) {
          forward_tile(plan, output + filter, windows + x * plan->pixel_step, plan->tables + filter, TILE_PIXELS);
        } else {
          forward_tile(plan, output + filter, windows + x * plan->pixel_step, plan->tables + filter, 1);
        }
      }
      x += is_whole ? TILE_PIXELS : 1;
    }
  }
}

void thin_convolution_forward(const ThinConvolution *convolution) {
  Plan plan = plan_for(convolution);
  const float *weight = convolution->weight->data, *bias = convolution->bias ? convolution->bias->data : NULL;
  for (int64_t filter = 0; filter < plan.filters; filter++) {
    for (int64_t tap = 0; tap < plan.taps; tap++) {
      plan.tables[tap * plan.filters + filter] = weight[filter * plan.taps + tap];
    }
    plan.tables[plan.taps * plan.filters + filter] = bias ? bias[filter] : 0;
  }
  pad_input(&plan);
  parallel_for(plan.lines, parallel_grain(plan.pixels * plan.filters), forward_lines, &plan);
}

ALWAYS_INLINE void add_lanes(float *restrict sums, const float *values, float factor) {
#pragma omp simd
  for (int lane = 0; lane < LANES; lane++) {
    sums[lane] += factor * values[lane];
  }
}

// The last tile's spare taps have an offset of 0, and their sums are dropped.
ALWAYS_INLINE void gradient_tile(const Plan *plan, float *table, const float *grad, const float *window,
                                 int64_t first_tap) {
  float sums[TILE_TAPS][LANES] = {{0}}, total[LANES] = {0};
  for (int64_t x = 0; x < plan->pixels; x++, grad += plan->filters) {
#pragma GCC unroll 5
    for (int tap = 0; tap < TILE_TAPS; tap++) {
      add_lanes(sums[tap], grad, window[x * plan->pixel_step + plan->offsets[first_tap + tap]]);
    }
    add_lanes(total, grad, 1);
  }
#pragma GCC unroll 5
  for (int tap = 0; tap < TILE_TAPS; tap++) {
    if (first_tap + tap < plan->taps) {
      add_lanes(table + (first_tap + tap) * plan->filters, sums[tap], 1);
    }
  }
  if (first_tap == 0) {
    add_lanes(table + plan->taps * plan->filters, total, 1);
  }
}

MULTIPLY_ADD VECTORISED static void gradient_parts(void *context, int64_t begin, int64_t end) {
  const Plan *plan = context;
  for (int64_t part = begin; part < end; part++) {
    float *table = memset(plan->tables + part * plan->table_length, 0, plan->table_length * sizeof(float));
    int64_t end_line = plan->lines * (part + 1) / plan->parts;
    for (int64_t line = plan->lines * part / plan->parts; line < end_line; line++) {
      const float *grad = (const float *)plan->of->output->data + line * plan->pixels * plan->filters;
      const float *windows = first_window(plan, line);
      for (int64_t tap = 0; tap < plan->taps; tap += TILE_TAPS) {
        for (int64_t filter = 0; filter < plan->filters; filter += LANES) {
          gradient_tile(plan, table + filter, grad + filter, windows, tap);
        }
      }
    }
  }
}

void thin_convolution_weight_gradient(const ThinConvolution *convolution) {
  Plan plan = plan_for(convolution);
  pad_input(&plan);
  parallel_for(plan.parts, 1, gradient_parts, &plan);
  for (int64_t part = 1; part < plan.parts; part++) {
    for (int64_t i = 0; i < plan.table_length; i++) {
      plan.tables[i] += plan.tables[part * plan.table_length + i];
    }
  }
  float *weight = convolution->weight->data;
  for (int64_t filter = 0; filter < plan.filters; filter++) {
    for (int64_t tap = 0; tap < plan.taps; tap++) {
      weight[filter * plan.taps + tap] = plan.tables[tap * plan.filters + filter];
    }
  }
  if (convolution->bias) {
    memcpy(convolution->bias->data, plan.tables + plan.taps * plan.filters, plan.filters * sizeof(float));
  }
}
