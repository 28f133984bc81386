// Batch normalisation, in one launch for each step.
#include "kernels/cuda/nn/batch_norm.h"

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/nn/channels.cuh"

#define CHANNEL_KERNEL static __global__ void __launch_bounds__(CHANNEL_THREADS)

template <typename S> struct Statistics {
  typedef Arithmetic<S> T;
  const S *input;
  const T *mean, *variance, *weight, *bias;
  T eps;
};

template <typename T> struct Factors { T mean, inverse_deviation, scale; };

template <typename S> DEVICE Factors<Arithmetic<S>> factors_of(const Statistics<S> &given, int64_t channel) {
  Arithmetic<S> inverse_deviation = 1 / math_sqrt(given.variance[channel] + given.eps);
  return {given.mean[channel], inverse_deviation, inverse_deviation * (given.weight ? given.weight[channel] : 1)};
}

template <typename T> struct WithGradient { T input, grad; };

// Distances from the channel's first value are summed, and in float64, so that a large mean cancels no digits.
template <typename S>
CHANNEL_KERNEL find_moments(Arithmetic<S> *mean, Arithmetic<S> *variance, const S *input, Channels channels,
                            double *partial) {
  typedef Arithmetic<S> T;
  int64_t channel = own_channel(channels);
  Sums sums = {0, 0};
  double origin = 0;
  if (channel < channels.count) {
    origin = load(input + channel * channels.inner);
    for_own_values(
        channels, [&](int64_t offset) { return load(input + offset); },
        [&](int64_t, T value) {
          double distance = value - origin;
          sums.first += distance;
          sums.second += distance * distance;
        });
  }
  if (sum_over_grid(sums, channels, partial)) {
    double shift = sums.first / (double)channels.values;
    mean[channel] = (T)(origin + shift);
    variance[channel] = (T)math_max(sums.second / (double)channels.values - shift * shift, 0.0);
  }
}

template <typename S> CHANNEL_KERNEL normalize_values(S *output, Statistics<S> given, Channels channels) {
  typedef Arithmetic<S> T;
  int64_t channel = own_channel(channels);
  if (channel < channels.count) {
    Factors<T> factors = factors_of(given, channel);
    T bias = given.bias ? given.bias[channel] : 0;
    for_own_values(
        channels, [&](int64_t offset) { return load(given.input + offset); },
        [&](int64_t offset, T value) { store(output + offset, (value - factors.mean) * factors.scale + bias); });
  }
}

template <typename S, typename Use>
DEVICE void for_own_gradients(const Channels &channels, const S *input, const S *grad, Use use) {
  auto read = [&](int64_t offset) { return WithGradient<Arithmetic<S>>{load(input + offset), load(grad + offset)}; };
  for_own_values(channels, read, use);
}

template <typename S>
CHANNEL_KERNEL sum_gradients(Arithmetic<S> *weight_grad, Arithmetic<S> *bias_grad, const S *grad, Statistics<S> given,
                             Channels channels, double *partial) {
  typedef Arithmetic<S> T;
  int64_t channel = own_channel(channels);
  Sums sums = {0, 0};
  if (channel < channels.count) {
    T mean = given.mean[channel];
    for_own_gradients(channels, given.input, grad, [&](int64_t, WithGradient<T> value) {
      sums.first += value.grad * (value.input - mean);
      sums.second += value.grad;
    });
  }
  if (sum_over_grid(sums, channels, partial)) {
    weight_grad[channel] = (T)sums.first * factors_of(given, channel).inverse_deviation;
    bias_grad[channel] = (T)sums.second;
  }
}

template <typename S>
CHANNEL_KERNEL find_input_gradient(S *input_grad, const S *grad, const Arithmetic<S> *weight_grad,
                                   const Arithmetic<S> *bias_grad, Arithmetic<S> share, Statistics<S> given,
                                   Channels channels) {
  typedef Arithmetic<S> T;
  int64_t channel = own_channel(channels);
  if (channel < channels.count) {
    Factors<T> factors = factors_of(given, channel);
    T mean_grad = bias_grad[channel] * share, projection = weight_grad[channel] * share * factors.inverse_deviation;
    for_own_gradients(channels, given.input, grad, [&](int64_t offset, WithGradient<T> value) {
      store(input_grad + offset, (value.grad - mean_grad - (value.input - factors.mean) * projection) * factors.scale);
    });
  }
}

template <typename S> static Arithmetic<S> *per_channel(const Array *array) {
  return array ? (Arithmetic<S> *)array->data : NULL;
}

template <typename S> static Statistics<S> statistics_of(const Normalization *from) {
  return {(const S *)from->input->data, per_channel<S>(from->mean), per_channel<S>(from->variance),
          per_channel<S>(from->weight), per_channel<S>(from->bias), (Arithmetic<S>)from->eps};
}

template <typename S> static void launch_moments(const Array *mean, const Array *variance, const Array *input) {
  Channels channels = channels_of(input);
  launch(find_moments<S>, channels.grid, CHANNEL_THREADS, 0, per_channel<S>(mean), per_channel<S>(variance),
         (const S *)input->data, channels, partial_sums_for(channels));
}

template <typename S> static void launch_normalize(const Array *output, const Normalization *normalization) {
  Channels channels = channels_of(normalization->input);
  launch(normalize_values<S>, channels.grid, CHANNEL_THREADS, 0, (S *)output->data, statistics_of<S>(normalization),
         channels);
}

template <typename S>
static void launch_sums(const Array *weight_grad, const Array *bias_grad, const Array *grad,
                        const Normalization *normalization) {
  Channels channels = channels_of(normalization->input);
  launch(sum_gradients<S>, channels.grid, CHANNEL_THREADS, 0, per_channel<S>(weight_grad), per_channel<S>(bias_grad),
         (const S *)grad->data, statistics_of<S>(normalization), channels, partial_sums_for(channels));
}

template <typename S>
static void launch_input_gradient(const Array *input_grad, const Array *grad, const Array *weight_grad,
                                  const Array *bias_grad, double share, const Normalization *normalization) {
  Channels channels = channels_of(normalization->input);
  launch(find_input_gradient<S>, channels.grid, CHANNEL_THREADS, 0, (S *)input_grad->data, (const S *)grad->data,
         per_channel<S>(weight_grad), per_channel<S>(bias_grad), (Arithmetic<S>)share, statistics_of<S>(normalization),
         channels);
}

void cuda_batch_norm_moments(const Array *mean, const Array *variance, const Array *input) {
  DISPATCH_REAL(input->dtype, launch_moments, mean, variance, input);
}

void cuda_batch_norm_normalize(const Array *output, const Normalization *normalization) {
  DISPATCH_REAL(output->dtype, launch_normalize, output, normalization);
}

void cuda_batch_norm_parameter_gradients(const Array *weight_grad, const Array *bias_grad, const Array *grad,
                                         const Normalization *normalization) {
  DISPATCH_REAL(grad->dtype, launch_sums, weight_grad, bias_grad, grad, normalization);
}

void cuda_batch_norm_input_gradient(const Array *input_grad, const Array *grad, const Array *weight_grad,
                                    const Array *bias_grad, double share, const Normalization *normalization) {
  DISPATCH_REAL(grad->dtype, launch_input_gradient, input_grad, grad, weight_grad, bias_grad, share, normalization);
}
