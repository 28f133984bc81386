// Convolution on the CPU: by a method of our own where one is fastest, else by oneDNN, else by a method that suits, and
// otherwise as matrix products over patches of the input.
#include <string.h>

#include "backend/chunked_sums.h"
#include "backend/cpu/bfloat16_choice.h"
#include "backend/cpu/families.h"
#include "backend/cpu/matmul.h"
#include "backend/cpu/onednn/bfloat16.h"
#include "backend/cpu/onednn/onednn.h"
#include "backend/cpu/upcast.h"
#include "core/allocator.h"
#include "core/object.h"
#include "kernels/cpu/nn/convolution/choose_method.h"
#include "kernels/cpu/nn/convolution/im2col.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"

// Patches are made for so many output pixels at a time that they stay in the cache, yet make a worthwhile product.
enum { PATCH_BYTES = 256 * 1024, FEWEST_PIXELS = 96 };

// oneDNN keeps one float32 sum over all pixels, and our methods one over blocks of them. Both keep one over a whole
// filter, which only im2col splits.
enum { MOST_SUMMED_PIXELS = 1 << 17, MOST_PIXELS_IN_BLOCKS = 1 << 22, MOST_SUMMED_WEIGHTS = 1 << 16 };

static bool has_long_filters(ConvolutionPass pass, const Convolution *convolution) {
  const int64_t *shape = convolution->weight->shape;
  int64_t channels = pass == PASS_FORWARD ? shape[1] : shape[0] / convolution->groups;
  return pass != PASS_WEIGHT_GRADIENT && channels * shape[2] * shape[3] > MOST_SUMMED_WEIGHTS;
}

// One matrix for each group.
static Array matrices(const Convolution *convolution, void *data, int64_t rows, int64_t columns, int64_t group_stride,
                      int64_t row_stride) {
  return (Array){.data = data,
                 .dtype = convolution->input->dtype,
                 .ndim = 3,
                 .shape = {convolution->groups, rows, columns},
                 .stride = {group_stride, row_stride, 1}};
}

static Array transposed(const Array *array) {
  return (Array){.data = array->data,
                 .dtype = array->dtype,
                 .ndim = 3,
                 .shape = {array->shape[0], array->shape[2], array->shape[1]},
                 .stride = {array->stride[0], array->stride[2], array->stride[1]}};
}

static void clear(const Array *array) {
  if (array) {
    memset(array->data, 0, array_numel(array) * dtype_size(array->dtype));
  }
}

static void convolve_pixels(ConvolutionPass pass, const Convolution *convolution, const Patches *patches) {
  const Array *weight = convolution->weight, *bias = convolution->bias;
  int64_t channels = weight->shape[0], filters = channels / convolution->groups, depth = array_numel(weight) / channels;
  void *pixels = (char *)convolution->output->data + patches->first * channels * dtype_size(weight->dtype);
  Array inputs = matrices(convolution, patches->data, patches->count, depth, depth, convolution->groups * depth);
  Array weights = matrices(convolution, weight->data, filters, depth, filters * depth, depth);
  Array outputs = matrices(convolution, pixels, patches->count, filters, filters, channels);
  if (pass == PASS_FORWARD) {
    im2col(patches);
    if (bias) {
      repeat_row(pixels, patches->count, bias);
    }
    weights = transposed(&weights);
    cpu_matmul(&outputs, &inputs, &weights, bias != NULL);
  } else if (pass == PASS_INPUT_GRADIENT) {
    cpu_matmul(&inputs, &outputs, &weights, false);
    col2im(patches);
  } else {
    im2col(patches);
    outputs = transposed(&outputs);
    cpu_matmul(&weights, &outputs, &inputs, true);
    if (bias) {
      add_rows(bias, pixels, patches->count);
    }
  }
}

static void *host_scratch(int64_t bytes) { return allocator_scratch(DEVICE_CPU, bytes); }

static Images images_of(const Array *array) {
  bool is_narrow = array->dtype == DTYPE_BFLOAT16;
  return (Images){is_narrow ? NULL : array->data, array->shape[2], array->shape[3], array->shape[1],
                  is_narrow ? array->data : NULL};
}

static FloatConvolution floats_of(const Convolution *convolution) {
  return (FloatConvolution){.window = convolution->window,
                            .samples = convolution->input->shape[0],
                            .groups = convolution->groups,
                            .input = images_of(convolution->input),
                            .output = images_of(convolution->output),
                            .weight = convolution->weight->data,
                            .bias = convolution->bias ? convolution->bias->data : NULL,
                            .loops = convolution_loops(),
                            .scratch = host_scratch};
}

// NULL if there is none.
static const ConvolutionMethod *method_for(ConvolutionPass pass, const Convolution *convolution,
                                           bool must_beat_library) {
  if (dtype_for_arithmetic(convolution->input->dtype) != DTYPE_FLOAT32) {
    return NULL;
  }
  FloatConvolution floats = floats_of(convolution);
  floats.is_weight_gradient = pass == PASS_WEIGHT_GRADIENT;
  return choose_convolution_method(&floats, must_beat_library);
}

static void convolve_by_method(ConvolutionPass pass, const Convolution *convolution, const ConvolutionMethod *method,
                               bool rounds_weight) {
  FloatConvolution floats = floats_of(convolution);
  floats.rounds_weight = rounds_weight;
  if (pass == PASS_FORWARD) {
    method->forward(&floats);
  } else if (pass == PASS_INPUT_GRADIENT) {
    method->input_gradient(&floats);
  } else {
    method->weight_gradient(&floats);
  }
}

// For float32 and float64, where no method of ours beats the library.
static void convolve_otherwise(ConvolutionPass pass, const Convolution *convolution) {
  if (!has_long_filters(pass, convolution)) {
    if (onednn_convolve(pass, convolution)) {
      return;
    }
    const ConvolutionMethod *method = method_for(pass, convolution, false);
    if (method) {
      convolve_by_method(pass, convolution, method, false);
      return;
    }
  }
  const Array *input = convolution->input, *output = convolution->output;
  const Window *window = &convolution->window;
  int64_t pixels = array_numel(output) / output->shape[1];
  int64_t patch_bytes = input->shape[1] * window->rows.size * window->columns.size * dtype_size(input->dtype);
  int64_t step = PATCH_BYTES / patch_bytes > FEWEST_PIXELS ? PATCH_BYTES / patch_bytes : FEWEST_PIXELS;
  Patches patches = {.data = allocator_scratch(DEVICE_CPU, (step < pixels ? step : pixels) * patch_bytes),
                     .image = input,
                     .window = window,
                     .output_height = output->shape[2],
                     .output_width = output->shape[3]};
  if (pass == PASS_INPUT_GRADIENT) {
    clear(input);
  } else if (pass == PASS_WEIGHT_GRADIENT) {
    clear(convolution->weight);
    clear(convolution->bias);
  }
  for (; patches.first < pixels; patches.first += step) {
    patches.count = pixels - patches.first < step ? pixels - patches.first : step;
    convolve_pixels(pass, convolution, &patches);
  }
}

// Winograd's method and skipped padding save more than the factor of two that AVX512_BF16 gives, but not than AMX.
static bool prefers_library(const Convolution *convolution) {
  return convolution->input->dtype == DTYPE_BFLOAT16 && bfloat16_choice().prefers_library;
}

static bool rounds_weights(void) { return !bfloat16_choice().prefers_library; }

static const Array *rounded_copy(const Array *weight) {
  const Array *copy = upcast_output_to(weight, DTYPE_BFLOAT16);
  downcast_output(copy, weight);
  return copy;
}

static const Array *widened(const Array *array, bool is_written) {
  return is_written ? upcast_output(array) : upcast_input(array);
}

static void convolve(ConvolutionPass pass, const Convolution *given) {
  Convolution stored = *given;
  bool is_short = !has_long_filters(pass, given), is_bfloat16 = given->input->dtype == DTYPE_BFLOAT16;
  bool writes_weight = pass == PASS_WEIGHT_GRADIENT;
  const ConvolutionMethod *method = is_short ? method_for(pass, given, true) : NULL;
  bool asks_library = is_short && is_bfloat16 && bfloat16_choice().uses_library && (!method || prefers_library(given));
  bool rounds = is_bfloat16 && !writes_weight && given->weight->dtype == DTYPE_FLOAT32;
  if (rounds && (asks_library || !method || !method->can_round_weight)) {
    stored.weight = rounded_copy(given->weight);
    rounds = false;
  }
  if (asks_library && onednn_convolve_bfloat16(pass, &stored)) {
    return;
  }
  Convolution wide = stored;
  wide.weight = widened(stored.weight, writes_weight);
  wide.bias = widened(given->bias, writes_weight);
  if (!(is_bfloat16 && method && method->takes_bfloat16)) {
    wide.input = widened(given->input, pass == PASS_INPUT_GRADIENT);
    wide.output = widened(given->output, pass == PASS_FORWARD);
  }
  if (method) {
    convolve_by_method(pass, &wide, method, rounds);
  } else {
    convolve_otherwise(pass, &wide);
  }
  if (writes_weight) {
    downcast_output(given->weight, wide.weight);
    downcast_output(given->bias, wide.bias);
  } else {
    downcast_output(pass == PASS_FORWARD ? given->output : given->input,
                    pass == PASS_FORWARD ? wide.output : wide.input);
  }
}

static void forward(const Convolution *convolution) { convolve(PASS_FORWARD, convolution); }
static void input_gradient(const Convolution *convolution) { convolve(PASS_INPUT_GRADIENT, convolution); }
static void short_weight_gradient(const Convolution *convolution) { convolve(PASS_WEIGHT_GRADIENT, convolution); }

static void weight_gradient(const Convolution *convolution) {
  static const ChunkKernels kernels = {host_scratch, pool_mark,  pool_drain,
                                       cpu_map,      cpu_reduce, .weight_gradient = short_weight_gradient};
  bool is_ours = method_for(PASS_WEIGHT_GRADIENT, convolution, true) && !prefers_library(convolution);
  int64_t most_pixels = is_ours ? MOST_PIXELS_IN_BLOCKS : MOST_SUMMED_PIXELS;
  chunked_weight_gradient(&kernels, convolution, most_pixels, dtype_for_arithmetic(convolution->weight->dtype));
}

const ConvolutionKernels cpu_convolution = {.forward = forward,
                                            .input_gradient = input_gradient,
                                            .weight_gradient = weight_gradient,
                                            .rounds_weights = rounds_weights};
