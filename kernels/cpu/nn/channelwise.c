// Vectors run along the channels if they are last in memory, and otherwise along each channel's runs of values.
//
// Short blocks are summed in the element type, and the blocks' sums in double. Squares are taken around the block's
// first value, so that cancellation costs no more than the block's length, however far `center` is from the mean.
#include "kernels/cpu/nn/channelwise.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/bits.h"

enum { LANES = 16, FEW_LANES = 4, BLOCK_ROWS = 32, BLOCK_RUN = 512, MOST_PARTS = 64, BAND_VALUES = 4096 };

// What a pass does with (input - center) * scale + offset.
typedef enum Ending { ADD_NOTHING, ADD_ADDEND, ADD_GRAD } Ending;

// The outer dimension is cut into parts, each with sums of its own.
typedef struct Summation {
  ChannelSum *sums;
  const Array *input, *center, *grad;
  const RowGenerator *grad_generator;
  int64_t parts;
} Summation;

// Adds the sums of `count` values that were taken around a point `shift` above the center.
ALWAYS_INLINE void add_block(ChannelSum *sum, double plain, double product, double shift, double count) {
  sum->plain += plain + count * shift;
  sum->product += product + shift * (2 * plain + count * shift);
}

int64_t channel_band_rows(const Array *array) {
  int64_t blocks = BAND_VALUES / (BLOCK_ROWS * array->shape[1]);
  return BLOCK_ROWS * (blocks > 1 ? blocks : 1);
}

#define LOOPS "kernels/cpu/nn/channelwise.inc"
#include "kernels/cpu/nn/for_activations.inc"

static int64_t count_parts(const Array *input) {
  if (input->shape[2] > 1) {
    return 1; // Threads share out the channels instead.
  }
  return smaller(1 + smaller(array_numel(input) / PARALLEL_GRAIN, input->shape[0] / BLOCK_ROWS), MOST_PARTS);
}

int64_t channel_sums_capacity(const Array *input) { return count_parts(input) * input->shape[1]; }

void channel_sums(ChannelSum *sums, const Array *input, const Array *center, const Array *grad,
                  const RowGenerator *grad_generator) {
  Summation summation = {sums, input, center, grad, grad_generator, count_parts(input)};
  int64_t channels = input->shape[1];
  memset(sums, 0, summation.parts * channels * sizeof *sums);
  if (input->shape[2] > 1) {
    parallel_for(channels, parallel_grain(array_numel(input) / channels), FOR_ACTIVATIONS(input->dtype, sum_runs),
                 &summation);
    return;
  }
  parallel_for(summation.parts, 1, FOR_ACTIVATIONS(input->dtype, sum_parts), &summation);
  for (int64_t part = 1; part < summation.parts; part++) {
    for (int64_t c = 0; c < channels; c++) {
      sums[c].plain += sums[part * channels + c].plain;
      sums[c].product += sums[part * channels + c].product;
    }
  }
}

void channel_affine(const ChannelAffine *affine) {
  const int64_t *shape = affine->input->shape;
  DType dtype = affine->input->dtype;
  if (shape[2] > 1) {
    parallel_for(shape[0] * shape[1], parallel_grain(shape[2]), FOR_ACTIVATIONS(dtype, affine_runs), (void *)affine);
  } else {
    parallel_for(shape[0], parallel_grain(shape[1]), FOR_ACTIVATIONS(dtype, affine_rows), (void *)affine);
  }
}
