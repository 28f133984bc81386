// A sample takes the two passes of batch norm (channelwise.h), the second while it is still in the cache. Between them,
// the sums of each group's channels are joined in double precision.
#include "kernels/cpu/nn/group_norm.h"

#include <math.h>

#include "kernels/cpu/nn/channelwise.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

enum { CENTER, SCALE, OFFSET, GRAD_SCALE, TERMS };

typedef struct Samples {
  const RowNorm *norm;
  const Array *result, *grad;
  char *scratch; // Memory for each thread, and then each sample's share of the parameters' gradients.
} Samples;

// One sample as (places, all channels, 1), and its thread's scratch.
typedef struct Sample {
  Array input, result, grad, terms[TERMS];
  ChannelSum *sums;
} Sample;

static int64_t all_channels(const Array *input) { return input->shape[1] * input->shape[2]; }

static Array pixels_of(const Array *images, int64_t sample) {
  if (!images) {
    return (Array){0};
  }
  return (Array){element_at(images->data, images->dtype, sample * images->stride[0]),
                 images->dtype,
                 3,
                 {images->shape[3], all_channels(images), 1},
                 {all_channels(images), 1, 1}};
}

static int64_t sums_bytes(const Array *input) {
  Array pixels = pixels_of(input, 0);
  return channel_sums_capacity(&pixels) * (int64_t)sizeof(ChannelSum);
}

static int64_t thread_bytes(const Array *input) {
  return sums_bytes(input) + TERMS * all_channels(input) * (int64_t)sizeof(double);
}

int64_t group_norm_scratch_bytes(const Array *input) {
  return parallel_threads() * thread_bytes(input) + input->shape[0] * all_channels(input) * (int64_t)sizeof(ChannelSum);
}

static ChannelSum *shares_of(const Samples *samples, int64_t sample) {
  const Array *input = samples->norm->input;
  return (ChannelSum *)(samples->scratch + parallel_threads() * thread_bytes(input)) + sample * all_channels(input);
}

static Sample sample_at(const Samples *samples, int64_t index) {
  const Array *input = samples->norm->input;
  char *scratch = samples->scratch + parallel_thread_index() * thread_bytes(input);
  Sample sample = {.input = pixels_of(input, index),
                   .result = pixels_of(samples->result, index),
                   .grad = pixels_of(samples->grad, index),
                   .sums = (ChannelSum *)scratch};
  for (int term = 0; term < TERMS; term++) {
    void *data = element_at(scratch + sums_bytes(input), input->dtype, term * all_channels(input));
    sample.terms[term] = (Array){data, input->dtype, 1, {all_channels(input)}, {1}};
  }
  return sample;
}

static void write_result(const Sample *sample) {
  channel_affine(&(ChannelAffine){.output = &sample->result,
                                  .input = &sample->input,
                                  .grad = sample->grad.data ? &sample->grad : NULL,
                                  .center = &sample->terms[CENTER],
                                  .scale = &sample->terms[SCALE],
                                  .offset = &sample->terms[OFFSET],
                                  .grad_scale = &sample->terms[GRAD_SCALE]});
}

static double weight_of(const RowNorm *norm, int64_t channel) {
  return norm->weight ? channel_value(norm->weight, channel) : 1;
}

// The sums are taken around the first pixel.
static void measure_group(const RowNorm *norm, const Sample *sample, int64_t row, int64_t first) {
  int64_t end = first + norm->input->shape[2];
  double places = (double)norm->input->shape[3], channels = (double)(end - first), mean = 0, variance = 0;
  for (int64_t c = first; c < end; c++) {
    mean += (channel_value(&sample->input, c) + sample->sums[c].plain / places) / channels;
  }
  for (int64_t c = first; c < end; c++) {
    double shift = channel_value(&sample->input, c) - mean;
    variance += ((sample->sums[c].product + 2 * shift * sample->sums[c].plain) / places + shift * shift) / channels;
  }
  double gain = 1 / sqrt((variance < 0 ? 0 : variance) + norm->eps);
  set_channel_value(norm->statistics, 2 * row, mean);
  set_channel_value(norm->statistics, 2 * row + 1, gain);
  for (int64_t c = first; c < end; c++) {
    set_channel_value(&sample->terms[CENTER], c, mean);
    set_channel_value(&sample->terms[SCALE], c, gain * weight_of(norm, c));
    set_channel_value(&sample->terms[OFFSET], c, norm->bias ? channel_value(norm->bias, c) : 0);
  }
}

static void normalize_samples(void *context, int64_t begin, int64_t end) {
  const Samples *samples = context;
  const int64_t *shape = samples->norm->input->shape;
  for (int64_t index = begin; index < end; index++) {
    Sample sample = sample_at(samples, index);
    Array first_pixel = sample.terms[CENTER];
    first_pixel.data = sample.input.data;
    channel_sums(sample.sums, &sample.input, &first_pixel, NULL, NULL);
    for (int64_t group = 0; group < shape[1]; group++) {
      measure_group(samples->norm, &sample, index * shape[1] + group, group * shape[2]);
    }
    write_result(&sample);
  }
}

static void differentiate_group(const RowNorm *norm, const Sample *sample, ChannelSum *shares, double gain,
                                int64_t first) {
  int64_t end = first + norm->input->shape[2];
  double length = (double)(norm->input->shape[2] * norm->input->shape[3]), total = 0, moment = 0;
  for (int64_t c = first; c < end; c++) {
    shares[c] = (ChannelSum){sample->sums[c].plain, sample->sums[c].product * gain};
    total += shares[c].plain * weight_of(norm, c);
    moment += shares[c].product * weight_of(norm, c);
  }
  for (int64_t c = first; c < end; c++) {
    set_channel_value(&sample->terms[GRAD_SCALE], c, gain * weight_of(norm, c));
    set_channel_value(&sample->terms[SCALE], c, -gain * gain * moment / length);
    set_channel_value(&sample->terms[OFFSET], c, -gain * total / length);
  }
}

static void differentiate_samples(void *context, int64_t begin, int64_t end) {
  const Samples *samples = context;
  const RowNorm *norm = samples->norm;
  int64_t groups = norm->input->shape[1], channels = norm->input->shape[2];
  for (int64_t index = begin; index < end; index++) {
    Sample sample = sample_at(samples, index);
    for (int64_t c = 0; c < groups * channels; c++) {
      set_channel_value(&sample.terms[CENTER], c, channel_value(norm->statistics, 2 * (index * groups + c / channels)));
    }
    channel_sums(sample.sums, &sample.input, &sample.terms[CENTER], &sample.grad, NULL);
    for (int64_t group = 0; group < groups; group++) {
      double gain = channel_value(norm->statistics, 2 * (index * groups + group) + 1);
      differentiate_group(norm, &sample, shares_of(samples, index), gain, group * channels);
    }
    if (samples->result) {
      write_result(&sample);
    }
  }
}

static void for_each_sample(Samples *samples, RangeFunction function) {
  const Array *input = samples->norm->input;
  parallel_for(input->shape[0], parallel_grain(all_channels(input) * input->shape[3]), function, samples);
}

void group_norm_forward(const Array *output, const RowNorm *norm, void *scratch) {
  for_each_sample(&(Samples){norm, output, NULL, scratch}, normalize_samples);
}

void group_norm_backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm, void *scratch) {
  Samples samples = {norm, gradients->input, grad, scratch};
  for_each_sample(&samples, differentiate_samples);
  const ChannelSum *shares = shares_of(&samples, 0);
  for (int64_t c = 0, count = all_channels(grad); c < count; c++) {
    ChannelSum sum = {0, 0};
    for (int64_t sample = 0; sample < grad->shape[0]; sample++) {
      sum.plain += shares[sample * count + c].plain;
      sum.product += shares[sample * count + c].product;
    }
    if (gradients->weight) {
      set_channel_value(gradients->weight, c, sum.product);
    }
    if (gradients->bias) {
      set_channel_value(gradients->bias, c, sum.plain);
    }
  }
}
