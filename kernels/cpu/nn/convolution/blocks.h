// How the convolution methods cut up their work, and share it between threads.
#ifndef DDP_KERNELS_CPU_NN_CONVOLUTION_BLOCKS_H
#define DDP_KERNELS_CPU_NN_CONVOLUTION_BLOCKS_H

#include "kernels/cpu/nn/convolution/method.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

static inline int64_t larger(int64_t first, int64_t second) { return first > second ? first : second; }
static inline int64_t length_of(Span span) { return span.end - span.begin; }
static inline int64_t pixels_of(const Images *images) { return images->height * images->width; }
static inline int64_t taps_of(const Window *window) { return window->rows.size * window->columns.size; }

// The images' values from an element on.
static inline Tile values_from(const Images *images, int64_t element) {
  return images->narrow ? (Tile){images->narrow + element, DTYPE_BFLOAT16, 1, 0}
                        : (Tile){images->data + element, DTYPE_FLOAT32, 1, 0};
}

static inline PrefetchRows prefetch_values(const Images *images, int64_t element, int64_t count) {
  return (PrefetchRows){
      .row = values_from(images, element).data, .rows = count > 0, .length = images->narrow ? count / 2 : count};
}

// Runs a pass of a method that takes no narrow images, on float32 copies of any.
void convolve_widened(void (*pass)(const FloatConvolution *), const FloatConvolution *convolution,
                      const Images *written);

// One of `shares` nearly equal shares of `whole`.
static inline Span share_of(Span whole, int64_t share, int64_t shares) {
  return (Span){whole.begin + length_of(whole) * share / shares, whole.begin + length_of(whole) * (share + 1) / shares};
}

static inline Span panel_of(int64_t panel, int64_t channels) {
  return (Span){panel * PANEL, smaller((panel + 1) * PANEL, channels)};
}

// A stride for matrices of `length` floats that spreads their starts over the sets of the cache.
static inline int64_t cache_friendly_stride(int64_t length) { return length | CHANNEL_STEP; }

void list_multiples(int64_t *list, int64_t count, int64_t step);

// How many pairs of an output position and a tap lie inside the input, along one axis.
int64_t taps_inside(const WindowAxis *axis, int64_t input_length, int64_t output_length);

// Scratch memory, of which each thread has `bytes` to itself.
typedef struct Workspaces {
  char *data;
  int64_t bytes;
} Workspaces;

Workspaces workspaces_new(const FloatConvolution *convolution, int64_t bytes);
void *own_workspace(const Workspaces *workspaces);

// The grain for `items` that make up the whole convolution.
int64_t convolution_grain(const FloatConvolution *convolution, int64_t items);

// Into how many blocks of at most `most` to cut `count` rows, so that threads get equal numbers of blocks times panels.
int64_t count_blocks(int64_t count, int64_t most, int64_t panels);

// The forward pass and the input's gradient are alike: each makes target images from source images. The weight then
// has a row for each channel of the source, and a column for each of the target.
typedef struct Direction {
  const FloatConvolution *of;
  bool is_forward;
  Images source, target;
  const float *bias;
} Direction;

Direction direction_of(const FloatConvolution *convolution, bool is_forward);

// Up to `depth` rows from `row`, in the columns of a panel. The caller says where its matrices are.
FilterBlock filter_block(const Direction *direction, int64_t row, int64_t depth, int64_t panel);

// The memory of the block that follows that one, down the panel and then on to the next.
PrefetchRows next_filter_block(const Direction *direction, int64_t row, int64_t depth, int64_t panel);

// The weight's gradient is cut into panels of input channels. If those are too few for the threads, the rows that it is
// summed over (pixels or tiles) are cut into parts too, each with a sum of its own.
typedef struct GradientShare {
  Span rows, panels;
  float *weight;
  bool accumulate;
} GradientShare;

// Calls `add` for blocks of at most `most_rows`, adds up the parts, and writes the gradient of the bias.
void sum_weight_gradient(const FloatConvolution *convolution, int64_t rows, int64_t most_rows,
                         void (*add)(const void *context, const GradientShare *share), const void *context);

// The gradient of CHANNEL_STEP filters from `filter`, in the channels of a panel.
FilterBlock gradient_block(const FloatConvolution *convolution, float *weight, int64_t filter, int64_t panel);

PrefetchRows memory_of(const FilterBlock *block);

#endif
