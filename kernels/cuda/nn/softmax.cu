// Softmax, with a team for each row. Many rows side by side get a thread each, so that neighbours read together.
#include "kernels/cuda/nn/softmax.h"

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/long_sum.cuh"
#include "kernels/cuda/teams.cuh"

// `values` is the input in forward, and the output in backward. Only backward has a `grad`.
template <typename S> struct Rows {
  S *result;
  const S *values, *grad;
  int64_t count, length, inner;
  bool is_log;
};

template <int TEAM, typename S> DEVICE void row_values(const Rows<S> &rows, int64_t start) {
  const S *input = rows.values + start;
  Arithmetic<S> largest = -INFINITY;
  LongSum<Arithmetic<S>> sum;
  FOR_EACH_IN_ROW(i, rows.length, TEAM) { largest = math_max(largest, load(input + i * rows.inner)); }
  largest = team_max<TEAM>(largest);
  FOR_EACH_IN_ROW(i, rows.length, TEAM) { sum += math_exp(load(input + i * rows.inner) - largest); }
  Arithmetic<S> total = team_sum<TEAM>(sum.value());
  Arithmetic<S> factor = rows.is_log ? math_log(total) : 1 / total;
  FOR_EACH_IN_ROW(i, rows.length, TEAM) {
    Arithmetic<S> shifted = load(input + i * rows.inner) - largest;
    store(rows.result + start + i * rows.inner, rows.is_log ? shifted - factor : math_exp(shifted) * factor);
  }
}

template <int TEAM, typename S> DEVICE void row_gradient(const Rows<S> &rows, int64_t start) {
  LongSum<Arithmetic<S>> sum;
  FOR_EACH_IN_ROW(i, rows.length, TEAM) {
    int64_t at = start + i * rows.inner;
    sum += load(rows.grad + at) * (rows.is_log ? 1 : load(rows.values + at));
  }
  Arithmetic<S> total = team_sum<TEAM>(sum.value());
  FOR_EACH_IN_ROW(i, rows.length, TEAM) {
    int64_t at = start + i * rows.inner;
    Arithmetic<S> grad = load(rows.grad + at), output = load(rows.values + at);
    store(rows.result + at, rows.is_log ? grad - math_exp(output) * total : output * (grad - total));
  }
}

template <int TEAM, typename S> static __global__ void softmax_kernel(Rows<S> rows) {
  FOR_EACH_ROW(row, rows.count, TEAM, blockIdx.x, gridDim.x) {
    int64_t start = row / rows.inner * rows.length * rows.inner + row % rows.inner;
    if (rows.grad) {
      row_gradient<TEAM>(rows, start);
    } else {
      row_values<TEAM>(rows, start);
    }
  }
}

template <int TEAM, typename S> static void launch_teams(const Rows<S> &rows) {
  launch(softmax_kernel<TEAM, S>, blocks_for(rows.count, BLOCK_THREADS / TEAM), BLOCK_THREADS, 0, rows);
}

template <typename S> static void run(const Array *result, const Array *values, const void *grad, bool is_log) {
  enum { LONGEST_THREAD_ROW = 4 };
  const int64_t *shape = values->shape;
  Rows<S> rows = {
      (S *)result->data, (const S *)values->data, (const S *)grad, shape[0] * shape[2], shape[1], shape[2], is_log};
  if (rows.length <= LONGEST_THREAD_ROW || (rows.inner >= WARP_THREADS && rows.count >= rows.length)) {
    launch_teams<1>(rows);
  } else if (rows.length <= LONGEST_WARP_ROW) {
    launch_teams<WARP_THREADS>(rows);
  } else {
    launch_teams<BLOCK_THREADS>(rows);
  }
}

void cuda_softmax_forward(const Array *output, const Array *input, bool is_log) {
  DISPATCH_REAL(input->dtype, run, output, input, NULL, is_log);
}

void cuda_softmax_backward(const Array *input_grad, const Array *grad, const Array *output, bool is_log) {
  DISPATCH_REAL(output->dtype, run, input_grad, output, grad->data, is_log);
}
