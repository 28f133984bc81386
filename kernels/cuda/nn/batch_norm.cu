// Batch normalisation, in one launch for each step.
#include "kernels/cuda/nn/batch_norm.h"

#include "kernels/cuda/long_sum.cuh"
#include "kernels/cuda/nn/channels.cuh"

#define CHANNEL_KERNEL static __global__ void __launch_bounds__(CHANNEL_THREADS)

template <typename T> struct Statistics {
  const T *mean, *variance, *weight, *bias;
  T eps;
};

template <typename T> struct Factors { T mean, inverse_deviation, scale; };

template <typename T> DEVICE Factors<T> factors_of(const Statistics<T> &given, int64_t channel) {
  T inverse_deviation = 1 / math_sqrt(given.variance[channel] + given.eps);
  return {given.mean[channel], inverse_deviation, inverse_deviation * (given.weight ? given.weight[channel] : 1)};
}

// The sums of the distances from `origin`, and of their squares. So that a large mean cancels no digits, they are
// float64, which is slow on most GPUs: so a short run is first summed in T, as distances from its own first value.
template <typename T> struct Distances {
  enum { RUN_TERMS = 32 };
  Sums sums = {0, 0};
  T origin = 0, start = 0, first = 0, second = 0;
  int terms = 0;

  __device__ void add(T value) {
    start = terms ? start : value;
    first += value - start;
    second += (value - start) * (value - start);
    if (++terms == RUN_TERMS) {
      end_run();
    }
  }

  __device__ void end_run() {
    double shift = terms ? (double)start - origin : 0, moved = first + terms * shift;
    sums.first += moved;
    sums.second += second + shift * (first + moved);
    first = second = 0;
    terms = 0;
  }
};

template <typename P>
CHANNEL_KERNEL find_moments(typename P::T *mean, typename P::T *variance, const typename P::Values *input,
                            Channels channels, double *partial) {
  typedef typename P::T T;
  int64_t column = own_column(channels);
  Distances<T> distances[P::CHANNELS];
  if (column < channels.count) {
    FOR_EACH_IN_PACK(c, P::CHANNELS) { distances[c].origin = load(&input[column * channels.inner].at[c]); }
    for_own_packs(
        channels, [&](int64_t offset) { return input[offset]; },
        [&](int64_t, typename P::Values values) {
          FOR_EACH_IN_PACK(i, P::SIZE) { distances[i % P::CHANNELS].add(load(&values.at[i])); }
        });
  }
  Sums sums[P::CHANNELS];
  FOR_EACH_IN_PACK(c, P::CHANNELS) {
    distances[c].end_run();
    sums[c] = distances[c].sums;
  }
  if (sum_over_grid(sums, channels, partial)) {
    double count = (double)channels.packs * (int)(P::SIZE / P::CHANNELS);
    FOR_EACH_IN_PACK(c, P::CHANNELS) {
      double shift = sums[c].first / count;
      mean[column * P::CHANNELS + c] = (T)(distances[c].origin + shift);
      variance[column * P::CHANNELS + c] = (T)math_max(sums[c].second / count - shift * shift, 0.0);
    }
  }
}

template <typename P>
CHANNEL_KERNEL normalize_values(typename P::Values *output, const typename P::Values *input,
                                Statistics<typename P::T> given, Channels channels) {
  typedef typename P::T T;
  int64_t column = own_column(channels);
  if (column >= channels.count) {
    return;
  }
  Factors<T> factors[P::CHANNELS];
  T bias[P::CHANNELS];
  FOR_EACH_IN_PACK(c, P::CHANNELS) {
    factors[c] = factors_of(given, column * P::CHANNELS + c);
    bias[c] = given.bias ? given.bias[column * P::CHANNELS + c] : 0;
  }
  for_own_packs(
      channels, [&](int64_t offset) { return input[offset]; },
      [&](int64_t offset, typename P::Values values) {
        FOR_EACH_IN_PACK(i, P::SIZE) {
          int c = i % P::CHANNELS;
          store(&values.at[i], (load(&values.at[i]) - factors[c].mean) * factors[c].scale + bias[c]);
        }
        output[offset] = values;
      });
}

template <typename P> struct WithGradient { typename P::Values input, grad; };

template <typename P, typename Use>
DEVICE void for_own_gradients(const Channels &channels, const typename P::Values *input, const typename P::Values *grad,
                              Use use) {
  auto read = [&](int64_t offset) { return WithGradient<P>{input[offset], grad[offset]}; };
  for_own_packs(channels, read, use);
}

template <typename P>
CHANNEL_KERNEL sum_gradients(typename P::T *weight_grad, typename P::T *bias_grad, const typename P::Values *input,
                             const typename P::Values *grad, Statistics<typename P::T> given, Channels channels,
                             double *partial) {
  typedef typename P::T T;
  int64_t column = own_column(channels);
  LongSum<T> products[P::CHANNELS], grads[P::CHANNELS];
  if (column < channels.count) {
    T mean[P::CHANNELS];
    FOR_EACH_IN_PACK(c, P::CHANNELS) { mean[c] = given.mean[column * P::CHANNELS + c]; }
    for_own_gradients<P>(channels, input, grad, [&](int64_t, WithGradient<P> values) {
      FOR_EACH_IN_PACK(i, P::SIZE) {
        int c = i % P::CHANNELS;
        products[c] += load(&values.grad.at[i]) * (load(&values.input.at[i]) - mean[c]);
        grads[c] += load(&values.grad.at[i]);
      }
    });
  }
  Sums sums[P::CHANNELS];
  FOR_EACH_IN_PACK(c, P::CHANNELS) { sums[c] = {products[c].value(), grads[c].value()}; }
  if (sum_over_grid(sums, channels, partial)) {
    FOR_EACH_IN_PACK(c, P::CHANNELS) {
      int64_t channel = column * P::CHANNELS + c;
      weight_grad[channel] = (T)sums[c].first * factors_of(given, channel).inverse_deviation;
      bias_grad[channel] = (T)sums[c].second;
    }
  }
}

template <typename P>
CHANNEL_KERNEL find_input_gradient(typename P::Values *input_grad, const typename P::Values *input,
                                   const typename P::Values *grad, const typename P::T *weight_grad,
                                   const typename P::T *bias_grad, typename P::T share, Statistics<typename P::T> given,
                                   Channels channels) {
  typedef typename P::T T;
  int64_t column = own_column(channels);
  if (column >= channels.count) {
    return;
  }
  Factors<T> factors[P::CHANNELS];
  T mean_grad[P::CHANNELS], projection[P::CHANNELS];
  FOR_EACH_IN_PACK(c, P::CHANNELS) {
    int64_t channel = column * P::CHANNELS + c;
    factors[c] = factors_of(given, channel);
    mean_grad[c] = bias_grad[channel] * share;
    projection[c] = weight_grad[channel] * share * factors[c].inverse_deviation;
  }
  for_own_gradients<P>(channels, input, grad, [&](int64_t offset, WithGradient<P> values) {
    FOR_EACH_IN_PACK(i, P::SIZE) {
      int c = i % P::CHANNELS;
      T centered = load(&values.input.at[i]) - factors[c].mean;
      store(&values.grad.at[i],
            (load(&values.grad.at[i]) - mean_grad[c] - centered * projection[c]) * factors[c].scale);
    }
    input_grad[offset] = values.grad;
  });
}

// ---- Launches ----

enum Step { MOMENTS, NORMALIZE, PARAMETER_GRADIENTS, INPUT_GRADIENT };

// What a step does not use is NULL.
struct Arguments {
  Step step;
  Normalization normalization;
  const Array *result, *grad, *weight_grad, *bias_grad;
  double share;
};

template <typename T> static T *data_of(const Array *array) { return array ? (T *)array->data : NULL; }

template <typename P> static void launch_packing(const Arguments &a) {
  typedef typename P::T T;
  typedef typename P::Values Values;
  const Normalization &from = a.normalization;
  Channels channels = channels_of<P>(from.input);
  T *mean = data_of<T>(from.mean), *variance = data_of<T>(from.variance);
  T *weight_grad = data_of<T>(a.weight_grad), *bias_grad = data_of<T>(a.bias_grad);
  Values *input = data_of<Values>(from.input), *grad = data_of<Values>(a.grad), *result = data_of<Values>(a.result);
  Statistics<T> given = {mean, variance, data_of<T>(from.weight), data_of<T>(from.bias), (T)from.eps};
  auto start = [&](auto kernel, auto... arguments) { launch(kernel, channels.grid, CHANNEL_THREADS, 0, arguments...); };
  switch (a.step) {
  case MOMENTS:
    return start(find_moments<P>, mean, variance, input, channels, partial_sums_for<P>(channels));
  case NORMALIZE:
    return start(normalize_values<P>, result, input, given, channels);
  case PARAMETER_GRADIENTS:
    return start(sum_gradients<P>, weight_grad, bias_grad, input, grad, given, channels, partial_sums_for<P>(channels));
  case INPUT_GRADIENT:
    return start(find_input_gradient<P>, result, input, grad, weight_grad, bias_grad, (T)a.share, given, channels);
  }
}

// Eight 16-bit channels would need more registers than a thread has. float64 is for checking, and is not packed.
template <typename S> static void launch_step(const Arguments &a) {
  constexpr int SIZE = sizeof(S) < sizeof(double) ? 4 : 1;
  const int64_t *shape = a.normalization.input->shape;
  auto fits = [](const Array *array) { return is_aligned(data_of<S>(array), SIZE * sizeof(S)); };
  bool are_aligned = fits(a.normalization.input) && fits(a.grad) && fits(a.result);
  if (are_aligned && shape[2] == 1 && shape[1] % SIZE == 0) {
    launch_packing<Packing<S, SIZE, SIZE>>(a);
  } else if (are_aligned && shape[2] % SIZE == 0) {
    launch_packing<Packing<S, SIZE, 1>>(a);
  } else {
    launch_packing<Packing<S, 1, 1>>(a);
  }
}

static void run(const Arguments &arguments) {
  DISPATCH_REAL(arguments.normalization.input->dtype, launch_step, arguments);
}

void cuda_batch_norm_moments(const Array *mean, const Array *variance, const Array *input) {
  run({MOMENTS, {input, mean, variance}});
}

void cuda_batch_norm_normalize(const Array *output, const Normalization *normalization) {
  run({NORMALIZE, *normalization, output});
}

void cuda_batch_norm_parameter_gradients(const Array *weight_grad, const Array *bias_grad, const Array *grad,
                                         const Normalization *normalization) {
  run({PARAMETER_GRADIENTS, *normalization, NULL, grad, weight_grad, bias_grad});
}

void cuda_batch_norm_input_gradient(const Array *input_grad, const Array *grad, const Array *weight_grad,
                                    const Array *bias_grad, double share, const Normalization *normalization) {
  run({INPUT_GRADIENT, *normalization, input_grad, grad, weight_grad, bias_grad, share});
}
