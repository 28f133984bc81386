// Softmax, with a team for each line. Many lines side by side get a thread each, so that neighbours read together.
#include "backend/softmax.h"

#include "backend/cuda/families.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/teams.cuh"

// `values` is the input in forward, and the output in backward. Only backward has a `grad`.
template <typename S> struct Lines {
  S *result;
  const S *values, *grad;
  int64_t count, length, inner;
  bool is_log;
};

template <int TEAM, typename S> DEVICE void line_values(const Lines<S> &lines, int64_t start) {
  const S *input = lines.values + start;
  Arithmetic<S> largest = -INFINITY, total = 0;
  FOR_EACH_IN_LINE(i, lines.length, TEAM) { largest = math_max(largest, load(input + i * lines.inner)); }
  largest = team_max<TEAM>(largest);
  FOR_EACH_IN_LINE(i, lines.length, TEAM) { total += math_exp(load(input + i * lines.inner) - largest); }
  total = team_sum<TEAM>(total);
  Arithmetic<S> factor = lines.is_log ? math_log(total) : 1 / total;
  FOR_EACH_IN_LINE(i, lines.length, TEAM) {
    Arithmetic<S> shifted = load(input + i * lines.inner) - largest;
    store(lines.result + start + i * lines.inner, lines.is_log ? shifted - factor : math_exp(shifted) * factor);
  }
}

template <int TEAM, typename S> DEVICE void line_gradient(const Lines<S> &lines, int64_t start) {
  Arithmetic<S> total = 0;
  FOR_EACH_IN_LINE(i, lines.length, TEAM) {
    int64_t at = start + i * lines.inner;
    total += load(lines.grad + at) * (lines.is_log ? 1 : load(lines.values + at));
  }
  total = team_sum<TEAM>(total);
  FOR_EACH_IN_LINE(i, lines.length, TEAM) {
    int64_t at = start + i * lines.inner;
    Arithmetic<S> grad = load(lines.grad + at), output = load(lines.values + at);
    store(lines.result + at, lines.is_log ? grad - math_exp(output) * total : output * (grad - total));
  }
}

template <int TEAM, typename S> static __global__ void softmax_kernel(Lines<S> lines) {
  FOR_EACH_LINE(line, lines.count, TEAM, blockIdx.x, gridDim.x) {
    int64_t start = line / lines.inner * lines.length * lines.inner + line % lines.inner;
    if (lines.grad) {
      line_gradient<TEAM>(lines, start);
    } else {
      line_values<TEAM>(lines, start);
    }
  }
}

template <int TEAM, typename S> static void launch_teams(const Lines<S> &lines) {
  launch(softmax_kernel<TEAM, S>, blocks_for(lines.count, BLOCK_THREADS / TEAM), BLOCK_THREADS, 0, lines);
}

template <typename S> static void run(const Array *result, const Array *values, const void *grad, bool is_log) {
  enum { LONGEST_THREAD_LINE = 4 };
  const int64_t *shape = values->shape;
  Lines<S> lines = {
      (S *)result->data, (const S *)values->data, (const S *)grad, shape[0] * shape[2], shape[1], shape[2], is_log};
  if (lines.length <= LONGEST_THREAD_LINE || (lines.inner >= WARP_THREADS && lines.count >= lines.length)) {
    launch_teams<1>(lines);
  } else if (lines.length <= LONGEST_WARP_LINE) {
    launch_teams<WARP_THREADS>(lines);
  } else {
    launch_teams<BLOCK_THREADS>(lines);
  }
}

static void forward(const Array *output, const Array *input, bool is_log) {
  DISPATCH_REAL(input->dtype, run, output, input, NULL, is_log);
}

static void backward(const Array *input_grad, const Array *grad, const Array *output, bool is_log) {
  DISPATCH_REAL(output->dtype, run, input_grad, output, grad->data, is_log);
}

const SoftmaxKernels cuda_softmax = {forward, backward};
