// Convolution by its definition, for the dtypes and sizes that cuDNN has no repeatable engine for.
#include "kernels/cuda/long_sum.cuh"
#include "kernels/cuda/nn/direct_convolution.h"
#include "kernels/cuda/nn/images.cuh"
#include "kernels/cuda/warps.cuh"

struct Problem {
  Images input, output;
  void *weight;
  int64_t weight_stride[4];
  DType dtype;
  Window window;
  Strides strides;
  int64_t inputs, outputs; // Channels of one group.
};

DEVICE int64_t weight_offset(const Problem &problem, int64_t output, int64_t input, int64_t i, int64_t j) {
  const int64_t *stride = problem.weight_stride;
  return output * stride[0] + input * stride[1] + i * stride[2] + j * stride[3];
}

template <typename T> static __global__ void convolve(Problem problem) {
  const Window &window = problem.window;
  FOR_EACH_IN_GRID(offset, problem.output.count) {
    Place at = place_of(problem.output, offset);
    Span rows = window_taps_inside(&window.rows, at.y, problem.input.height);
    Span columns = window_taps_inside(&window.columns, at.x, problem.input.width);
    LongSum<T> sum;
    for (int64_t i = rows.begin; i < rows.end; i++) {
      for (int64_t j = columns.begin; j < columns.end; j++) {
        int64_t first = offset_of(problem.input, at.sample, window_tap(&window.rows, at.y, i),
                                  window_tap(&window.columns, at.x, j), at.channel / problem.outputs * problem.inputs);
        for (int64_t c = 0; c < problem.inputs; c++) {
          sum += load_as<T>(problem.input.data, problem.dtype, first + c) *
                 load_as<T>(problem.weight, problem.dtype, weight_offset(problem, at.channel, c, i, j));
        }
      }
    }
    store_as(problem.output.data, problem.dtype, offset, sum.value());
  }
}

template <typename T> static __global__ void find_input_gradient(Problem problem) {
  const Window &window = problem.window;
  FOR_EACH_IN_GRID(offset, problem.input.count) {
    Place at = place_of(problem.input, offset);
    Span rows = windows_over(window.rows, problem.strides.rows, at.y, problem.output.height);
    Span columns = windows_over(window.columns, problem.strides.columns, at.x, problem.output.width);
    int64_t first = at.channel / problem.inputs * problem.outputs, input = at.channel % problem.inputs;
    LongSum<T> sum;
    for (int64_t y = rows.begin; y < rows.end; y++) {
      for (int64_t x = columns.begin; x < columns.end; x++) {
        int64_t i = tap_on(window.rows, y, at.y), j = tap_on(window.columns, x, at.x);
        for (int64_t c = first; i >= 0 && j >= 0 && c < first + problem.outputs; c++) {
          sum += load_as<T>(problem.output.data, problem.dtype, offset_of(problem.output, at.sample, y, x, c)) *
                 load_as<T>(problem.weight, problem.dtype, weight_offset(problem, c, input, i, j));
        }
      }
    }
    store_as(problem.input.data, problem.dtype, offset, sum.value());
  }
}

// One block sums over all pixels for one weight.
template <typename T> static __global__ void find_weight_gradient(Problem problem, int64_t weights) {
  const Window &window = problem.window;
  for (int64_t offset = blockIdx.x; offset < weights; offset += gridDim.x) {
    int64_t line = offset / window.columns.size, filter = line / window.rows.size, output = filter / problem.inputs;
    int64_t i = line % window.rows.size, j = offset % window.columns.size;
    int64_t input = output / problem.outputs * problem.inputs + filter % problem.inputs;
    LongSum<T> sum;
    for (int64_t from = threadIdx.x * problem.output.channels + output; from < problem.output.count;
         from += blockDim.x * problem.output.channels) {
      Place at = place_of(problem.output, from);
      int64_t y = window_tap(&window.rows, at.y, i), x = window_tap(&window.columns, at.x, j);
      if (is_inside(problem.input, y, x)) {
        sum += load_as<T>(problem.output.data, problem.dtype, from) *
               load_as<T>(problem.input.data, problem.dtype, offset_of(problem.input, at.sample, y, x, input));
      }
    }
    T total = block_sum(sum.value());
    if (threadIdx.x == 0) {
      store_as(problem.weight, problem.dtype, weight_offset(problem, output, filter % problem.inputs, i, j), total);
    }
  }
}

template <typename T> static void run_pass(ConvolutionPass pass, const Problem &problem, int64_t weights) {
  if (pass == PASS_FORWARD) {
    launch(convolve<T>, blocks_for(problem.output.count), BLOCK_THREADS, 0, problem);
  } else if (pass == PASS_INPUT_GRADIENT) {
    launch(find_input_gradient<T>, blocks_for(problem.input.count), BLOCK_THREADS, 0, problem);
  } else {
    bool has_many_pixels = problem.output.count / problem.output.channels > 4 * BLOCK_THREADS;
    launch(find_weight_gradient<T>, blocks_for(weights, 1), has_many_pixels ? BLOCK_THREADS : WARP_THREADS, 0, problem,
           weights);
  }
}

void cuda_direct_convolution(ConvolutionPass pass, const Convolution *convolution) {
  const Array *weight = convolution->weight;
  Problem problem = {images_of(convolution->input),
                     images_of(convolution->output),
                     weight->data,
                     {weight->stride[0], weight->stride[1], weight->stride[2], weight->stride[3]},
                     weight->dtype,
                     convolution->window,
                     strides_of(convolution->window),
                     weight->shape[1],
                     weight->shape[0] / convolution->groups};
  (weight->dtype == DTYPE_FLOAT64 ? run_pass<double> : run_pass<float>)(pass, problem, array_numel(weight));
}
