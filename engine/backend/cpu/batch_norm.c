// Batch normalisation on the CPU. Each step is one pass over the activations; what is needed for each channel is
// worked out here, in double precision.
#include "backend/cpu/batch_norm.h"

#include <math.h>

#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"
#include "core/allocator.h"
#include "core/object.h"
#include "kernels/cpu/nn/channelwise.h"
#include "kernels/cpu/tile.h"

static Array vector_like(const Array *model) {
  Array vector = *model;
  vector.data = allocator_scratch(DEVICE_CPU, model->shape[0] * dtype_size(model->dtype));
  return vector;
}

static double inverse_deviation(const Normalization *normalization, int64_t channel) {
  return 1 / sqrt(channel_value(normalization->variance, channel) + normalization->eps);
}

static double gain(const Normalization *normalization, int64_t channel) {
  return inverse_deviation(normalization, channel) *
         (normalization->weight ? channel_value(normalization->weight, channel) : 1);
}

static bool is_all_bfloat16(const Array *input, const Array *grad) {
  return input->dtype == DTYPE_BFLOAT16 && (!grad || grad->dtype == DTYPE_BFLOAT16);
}

static const ChannelSum *sum_channels(const Array *input, const Array *center, const Array *grad,
                                      const RowGenerator *grad_generator) {
  if (is_all_bfloat16(input, grad)) {
    ChannelSum *sums = allocator_scratch(DEVICE_CPU, channel_sums_capacity(input) * (int64_t)sizeof *sums);
    channel_sums(sums, input, center, grad, grad_generator);
    return sums;
  }
  ChannelSum *totals = pool_allocate((size_t)input->shape[1], sizeof *totals);
  for (BatchSlice slice = first_slice(input); slice.count > 0; next_slice(&slice)) {
    const Array *part = upcast_input(slice_of(input, &slice));
    ChannelSum *sums = allocator_scratch(DEVICE_CPU, channel_sums_capacity(part) * (int64_t)sizeof *sums);
    channel_sums(sums, part, center, upcast_input(slice_of(grad, &slice)), grad_generator);
    for (int64_t c = 0; c < input->shape[1]; c++) {
      totals[c].plain += sums[c].plain;
      totals[c].product += sums[c].product;
    }
  }
  return totals;
}

// Its output, input and gradient may be of any real dtype.
static void apply(ChannelAffine whole) {
  if (is_all_bfloat16(whole.input, whole.grad)) {
    channel_affine(&whole);
    return;
  }
  for (BatchSlice slice = first_slice(whole.input); slice.count > 0; next_slice(&slice)) {
    const Array *part = slice_of(whole.output, &slice);
    ChannelAffine wide = whole;
    wide.output = upcast_output(part);
    wide.input = upcast_input(slice_of(whole.input, &slice));
    wide.grad = upcast_input(slice_of(whole.grad, &slice));
    channel_affine(&wide);
    downcast_output(part, wide.output);
  }
}

static void moments(const Array *mean, const Array *variance, const Array *input) {
  int64_t channels = input->shape[1];
  // Any of a channel's own values is near enough to its mean for sums of squares not to cancel.
  tile_copy(&(Tile){mean->data, mean->dtype, 1, 0}, &(Tile){input->data, input->dtype, input->shape[2], 0}, 1,
            channels);
  const ChannelSum *sums = sum_channels(input, mean, NULL, NULL);
  double count = (double)(input->shape[0] * input->shape[2]);
  for (int64_t c = 0; c < channels; c++) {
    double shift = sums[c].plain / count, spread = sums[c].product / count - shift * shift;
    set_channel_value(mean, c, channel_value(mean, c) + shift);
    set_channel_value(variance, c, spread < 0 ? 0 : spread);
  }
}

void cpu_batch_norm_scale_and_offset(const Array *scale, const Array *offset, const Normalization *normalization) {
  for (int64_t c = 0; c < scale->shape[0]; c++) {
    set_channel_value(scale, c, gain(normalization, c));
    set_channel_value(offset, c, normalization->bias ? channel_value(normalization->bias, c) : 0);
  }
}

static void normalize(const Array *output, const Normalization *normalization) {
  const Array *mean = normalization->mean;
  Array scale = vector_like(mean), offset = vector_like(mean);
  cpu_batch_norm_scale_and_offset(&scale, &offset, normalization);
  apply((ChannelAffine){
      .output = output, .input = normalization->input, .center = mean, .scale = &scale, .offset = &offset});
}

static void parameter_gradients(const Array *weight_grad, const Array *bias_grad, const Array *grad,
                                const Normalization *normalization) {
  const ChannelSum *sums = sum_channels(normalization->input, normalization->mean, grad, normalization->grad_generator);
  for (int64_t c = 0; c < grad->shape[1]; c++) {
    set_channel_value(weight_grad, c, sums[c].product * inverse_deviation(normalization, c));
    set_channel_value(bias_grad, c, sums[c].plain);
  }
}

static void input_gradient(const Array *input_grad, const Array *grad, const Array *weight_grad, const Array *bias_grad,
                           double share, const Normalization *normalization) {
  const Array *mean = normalization->mean;
  Array scale = vector_like(mean), offset = vector_like(mean), grad_scale = vector_like(mean);
  for (int64_t c = 0; c < mean->shape[0]; c++) {
    double factor = gain(normalization, c);
    set_channel_value(&grad_scale, c, factor);
    set_channel_value(&scale, c, -factor * share * channel_value(weight_grad, c) * inverse_deviation(normalization, c));
    set_channel_value(&offset, c, -factor * share * channel_value(bias_grad, c));
  }
  apply((ChannelAffine){.output = input_grad,
                        .input = normalization->input,
                        .center = mean,
                        .scale = &scale,
                        .offset = &offset,
                        .grad = grad,
                        .grad_generator = normalization->grad_generator,
                        .grad_scale = &grad_scale});
}

const BatchNormKernels cpu_batch_norm = {.moments = moments,
                                         .normalize = normalize,
                                         .parameter_gradients = parameter_gradients,
                                         .input_gradient = input_gradient};
