// Convolution: aligns the arrays for cuDNN, cuts long sums, and handles whatever cuDNN refuses.
#include <stdio.h>

#include "backend/chunked_sums.h"
#include "backend/convolution.h"
#include "backend/cuda/cudnn_convolution.h"
#include "backend/cuda/families.h"
#include "backend/cuda/libraries.h"
#include "kernels/cuda/nn/direct_convolution.h"
#include "kernels/cuda/pointwise/add_bias.h"
#include "kernels/cuda/primitives.h"

// cuDNN shares a sum over pixels out among blocks, so it can take more of them at once than the CPU's kernels. A sum
// over a filter has no such bound, so the direct kernel takes the very long ones.
enum { MOST_SUMMED_PIXELS = 1 << 20, MOST_SUMMED_16BIT_PIXELS = 1 << 24, MOST_SUMMED_WEIGHTS = 1 << 18 };

// The dense array itself if it is aligned and has this dtype; otherwise such an array in scratch memory.
static Array staged(const Array *array, DType dtype, bool is_result) {
  if (array->dtype == dtype && (uintptr_t)array->data % VECTOR_BYTES == 0) {
    return *array;
  }
  Array copy = *array;
  copy.dtype = dtype;
  copy.data = cuda_scratch(array_numel(array) * dtype_size(dtype));
  if (!is_result) {
    cuda_copy(&copy, array);
  }
  return copy;
}

static bool convolve_staged(ConvolutionPass pass, const Convolution *convolution, DType dtype) {
  Array input = staged(convolution->input, dtype, pass == PASS_INPUT_GRADIENT);
  Array weight = staged(convolution->weight, dtype, pass == PASS_WEIGHT_GRADIENT);
  Array output = staged(convolution->output, dtype, pass == PASS_FORWARD);
  Array bias = convolution->bias ? staged(convolution->bias, dtype, false) : (Array){0};
  if (!convolve_in_library(pass, &(Convolution){convolution->window, convolution->groups, &input, &weight, &output,
                                                convolution->bias ? &bias : NULL})) {
    return false;
  }
  const Array *results[][2] = {[PASS_FORWARD] = {convolution->output, &output},
                               [PASS_INPUT_GRADIENT] = {convolution->input, &input},
                               [PASS_WEIGHT_GRADIENT] = {convolution->weight, &weight}};
  if (results[pass][0]->data != results[pass][1]->data) {
    cuda_copy(results[pass][0], results[pass][1]);
  }
  return true;
}

static void convolve_directly(ConvolutionPass pass, const Convolution *convolution) {
  cuda_direct_convolution(pass, convolution);
  if (convolution->bias) {
    cuda_add_bias(convolution->output, convolution->bias);
  }
}

// float64 is for checking, so there a slow pass is no news.
static void warn_of_slow_kernel(ConvolutionPass pass, const Convolution *convolution) {
  static const char *const names[] = {[PASS_FORWARD] = "forward pass",
                                      [PASS_INPUT_GRADIENT] = "input gradient",
                                      [PASS_WEIGHT_GRADIENT] = "weight gradient"};
  static bool has_warned;
  if (!has_warned && convolution->weight->dtype != DTYPE_FLOAT64) {
    has_warned = true;
    const int64_t *filter = convolution->weight->shape;
    (void)fprintf(stderr,
                  "ddp-lua: warning: cuDNN has no repeatable engine for the %s of a convolution with a weight of "
                  "%lldx%lldx%lldx%lld, so a much slower kernel runs; try a smaller batch, and see "
                  "ddp.cuda.stats().slow_convolutions\n",
                  names[pass], (long long)filter[0], (long long)filter[1], (long long)filter[2], (long long)filter[3]);
  }
}

// Only the forward pass has a bias. Before Ampere, cuDNN takes bfloat16 only as float32 copies.
static void convolve(ConvolutionPass pass, const Convolution *convolution) {
  const int64_t *filter = convolution->weight->shape;
  int64_t channels = pass == PASS_FORWARD ? filter[1] : filter[0] / convolution->groups;
  DType dtype = convolution->weight->dtype;
  if (pass != PASS_WEIGHT_GRADIENT && channels * filter[2] * filter[3] > MOST_SUMMED_WEIGHTS) {
    convolve_directly(pass, convolution);
  } else if (!convolve_staged(pass, convolution, dtype)) {
    if (dtype_size(dtype) > 2 || !convolve_staged(pass, convolution, DTYPE_FLOAT32)) {
      warn_of_slow_kernel(pass, convolution);
      convolve_directly(pass, convolution);
    }
    cuda_stats.slow_convolutions++;
  }
}

static void forward(const Convolution *convolution) { convolve(PASS_FORWARD, convolution); }
static void input_gradient(const Convolution *convolution) { convolve(PASS_INPUT_GRADIENT, convolution); }

static Array as_pixels(const Array *array, int64_t channels) {
  return (Array){.data = array->data,
                 .dtype = array->dtype,
                 .ndim = 2,
                 .shape = {array_numel(array) / channels, channels},
                 .stride = {channels, 1}};
}

static void short_weight_gradient(const Convolution *convolution) { convolve(PASS_WEIGHT_GRADIENT, convolution); }

// cuDNN writes only the images' dtype. The copy that widens that also undoes the layout that tensor cores give.
static Array narrow_gradient(const Convolution *convolution) {
  const int64_t *shape = convolution->weight->shape;
  DType dtype = convolution->input->dtype;
  return (Array){cuda_scratch(array_numel(convolution->weight) * dtype_size(dtype)),
                 dtype,
                 4,
                 {shape[0], shape[1], shape[2], shape[3]},
                 {shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]}};
}

// For a weight gradient of larger images, our rules would leave only cuDNN's plainest engine. For the tensor cores it
// pads a depthwise convolution's groups, in a workspace of four times both images. And it cuts a batch of more than
// 2^31 elements itself, and then adds the parts in the images' dtype.
static int64_t most_image_elements(const Convolution *convolution) {
  enum { MOST_DEPTHWISE_BYTES = 128 << 20 };
  DType dtype = convolution->input->dtype;
  if (convolution->groups > 1 && convolution->weight->shape[1] == 1 && cuda_has_tensor_cores(dtype)) {
    return MOST_DEPTHWISE_BYTES / dtype_size(dtype);
  }
  return dtype_size(dtype) == 2 ? (int64_t)1 << 31 : INT64_MAX;
}

static int64_t most_summed_pixels(const Convolution *convolution) {
  int64_t inputs = array_numel(convolution->input), outputs = array_numel(convolution->output);
  int64_t pixels = outputs / convolution->output->shape[1];
  int64_t elements_per_pixel = ((inputs > outputs ? inputs : outputs) + pixels - 1) / pixels;
  int64_t fitting = most_image_elements(convolution) / elements_per_pixel;
  int64_t most = dtype_size(convolution->input->dtype) == 2 ? MOST_SUMMED_16BIT_PIXELS : MOST_SUMMED_PIXELS;
  return fitting < 1 ? 1 : fitting < most ? fitting : most;
}

static void weight_gradient(const Convolution *convolution) {
  ChunkKernels kernels = {cuda_scratch, cuda_host->pool_mark, cuda_host->pool_drain,
                          cuda_map,     cuda_reduce,          .weight_gradient = short_weight_gradient};
  DType dtype = convolution->input->dtype;
  Array weight = convolution->weight->dtype == dtype ? *convolution->weight : narrow_gradient(convolution);
  Convolution unbiased = {
      convolution->window, convolution->groups, convolution->input, &weight, convolution->output, NULL};
  chunked_weight_gradient(&kernels, &unbiased, most_summed_pixels(convolution), dtype);
  if (weight.data != convolution->weight->data) {
    cuda_copy(convolution->weight, &weight);
  }
  if (convolution->bias) {
    int64_t channels = convolution->output->shape[1];
    Array sums = as_pixels(convolution->bias, channels), pixels = as_pixels(convolution->output, channels);
    cuda_reduce(REDUCE_SUM, &sums, &pixels, 1);
  }
}

const ConvolutionKernels cuda_convolution = {.forward = forward,
                                             .input_gradient = input_gradient,
                                             .weight_gradient = weight_gradient,
                                             .prefers_channels_last_weights = true};
