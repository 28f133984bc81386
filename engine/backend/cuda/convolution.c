// Convolution: brings the arrays into the form that cuDNN takes, and handles the bias and whatever cuDNN refuses.
#include <stdio.h>

#include "backend/chunked_sums.h"
#include "backend/convolution.h"
#include "backend/cuda/cudnn_convolution.h"
#include "backend/cuda/families.h"
#include "backend/cuda/host.h"
#include "kernels/cuda/nn/direct_convolution.h"
#include "kernels/cuda/pointwise/add_bias.h"
#include "kernels/cuda/primitives.h"

// cuDNN shares a sum over pixels out among blocks, so it can take more of them at once than the CPU's kernels. A sum
// over a filter has no such bound, so the direct kernel takes the very long ones.
enum { MOST_SUMMED_PIXELS = 1 << 20, MOST_SUMMED_16BIT_PIXELS = 1 << 24, MOST_SUMMED_WEIGHTS = 1 << 18 };

// The array itself if it is channels-last and aligned; otherwise such an array in scratch memory.
static Array staged(const Array *array, bool is_channels_last, bool is_result) {
  if (is_channels_last && (uintptr_t)array->data % VECTOR_BYTES == 0) {
    return *array;
  }
  const int64_t *shape = array->shape;
  Array copy = *array;
  copy.data = cuda_scratch(array_numel(array) * dtype_size(array->dtype));
  copy.stride[0] = shape[2] * shape[3] * shape[1];
  copy.stride[1] = 1;
  copy.stride[2] = shape[3] * shape[1];
  copy.stride[3] = shape[1];
  if (!is_result) {
    cuda_copy(&copy, array);
  }
  return copy;
}

// float64 is for checking, and cuDNN takes little of it: there, a slow pass is no news.
static void note_slow_pass(ConvolutionPass pass, const Convolution *convolution) {
  static const char *const names[] = {[PASS_FORWARD] = "forward pass",
                                      [PASS_INPUT_GRADIENT] = "input gradient",
                                      [PASS_WEIGHT_GRADIENT] = "weight gradient"};
  static bool has_warned;
  cuda_stats.slow_convolutions++;
  if (!has_warned && convolution->weight->dtype != DTYPE_FLOAT64) {
    has_warned = true;
    const int64_t *filter = convolution->weight->shape;
    (void)fprintf(stderr,
                  "ddp-lua: warning: cuDNN has no repeatable algorithm for the %s of a convolution with a weight of "
                  "%lldx%lldx%lldx%lld, so a much slower kernel runs; try another dtype or a smaller batch, and see "
                  "ddp.cuda.stats().slow_convolutions\n",
                  names[pass], (long long)filter[0], (long long)filter[1], (long long)filter[2], (long long)filter[3]);
  }
}

static void convolve(ConvolutionPass pass, const Convolution *convolution) {
  const int64_t *filter = convolution->weight->shape;
  int64_t channels = pass == PASS_FORWARD ? filter[1] : filter[0] / convolution->groups;
  if (pass != PASS_WEIGHT_GRADIENT && channels * filter[2] * filter[3] > MOST_SUMMED_WEIGHTS) {
    cuda_direct_convolution(pass, convolution);
    return;
  }
  Array input = staged(convolution->input, true, pass == PASS_INPUT_GRADIENT);
  Array weight =
      staged(convolution->weight, filter[1] == 1 || filter[2] * filter[3] == 1, pass == PASS_WEIGHT_GRADIENT);
  Array output = staged(convolution->output, true, pass == PASS_FORWARD);
  if (!convolve_in_library(pass, convolution, &(ConvolutionData){input.data, weight.data, output.data})) {
    note_slow_pass(pass, convolution);
    cuda_direct_convolution(pass, convolution);
    return;
  }
  const Array *results[][2] = {[PASS_FORWARD] = {convolution->output, &output},
                               [PASS_INPUT_GRADIENT] = {convolution->input, &input},
                               [PASS_WEIGHT_GRADIENT] = {convolution->weight, &weight}};
  if (results[pass][0]->data != results[pass][1]->data) {
    cuda_copy(results[pass][0], results[pass][1]);
  }
}

static void forward(const Convolution *convolution) {
  convolve(PASS_FORWARD, convolution);
  if (convolution->bias) {
    cuda_add_bias(convolution->output, convolution->bias);
  }
}

static void input_gradient(const Convolution *convolution) { convolve(PASS_INPUT_GRADIENT, convolution); }

static Array as_pixels(const Array *array, int64_t channels) {
  return (Array){.data = array->data,
                 .dtype = array->dtype,
                 .ndim = 2,
                 .shape = {array_numel(array) / channels, channels},
                 .stride = {channels, 1}};
}

static void short_weight_gradient(const Convolution *convolution) { convolve(PASS_WEIGHT_GRADIENT, convolution); }

static void weight_gradient(const Convolution *convolution) {
  ChunkKernels kernels = {cuda_scratch, cuda_host->pool_mark, cuda_host->pool_drain,
                          cuda_map,     cuda_reduce,          .weight_gradient = short_weight_gradient};
  Convolution unbiased = *convolution;
  unbiased.bias = NULL;
  DType dtype = convolution->weight->dtype; // cuDNN writes no other.
  chunked_weight_gradient(&kernels, &unbiased, dtype_size(dtype) == 2 ? MOST_SUMMED_16BIT_PIXELS : MOST_SUMMED_PIXELS,
                          dtype);
  if (convolution->bias) {
    int64_t channels = convolution->output->shape[1];
    Array sums = as_pixels(convolution->bias, channels), pixels = as_pixels(convolution->output, channels);
    cuda_reduce(REDUCE_SUM, &sums, &pixels, 1);
  }
}

const ConvolutionKernels cuda_convolution = {
    .forward = forward, .input_gradient = input_gradient, .weight_gradient = weight_gradient};
