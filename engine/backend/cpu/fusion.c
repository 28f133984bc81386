// The fused passes of backend/fusion.h.
#include "backend/fusion.h"

#include "backend/cpu/batch_norm.h"
#include "backend/cpu/families.h"
#include "core/allocator.h"
#include "core/dtype.h"
#include "core/object.h"
#include "kernels/cpu/fusion/interpreter.h"
#include "kernels/cpu/nn/channelwise.h"
#include "kernels/cpu/nn/pooling.h"
#include "kernels/cpu/parallel.h"

_Static_assert((int)MOST_FUSED_BFLOAT16_CHANNELS <= (int)MOST_BFLOAT16_CHANNELS, "pooling must take what is fused");

static ChannelAffine activation_of(const FusedValues *fused) {
  return (ChannelAffine){.output = &fused->values,
                         .input = &fused->input,
                         .center = &fused->center,
                         .scale = &fused->scale,
                         .offset = &fused->offset,
                         .addend = fused->addend.data ? &fused->addend : NULL,
                         .has_relu = fused->has_relu};
}

static Pooling max_pool_backward_of(const FusedValues *gradient, const ChannelAffine *gate) {
  return (Pooling){.image = &gradient->values,
                   .pooled = &gradient->pooled,
                   .indices = &gradient->indices,
                   .window = &gradient->window,
                   .affine = gradient->input.data ? gate : NULL};
}

static void generate_gradient_rows(const void *gradient, void *rows, int64_t first, int64_t count) {
  ChannelAffine gate = activation_of(gradient);
  Pooling pooling = max_pool_backward_of(gradient, &gate);
  max_pool_backward_pixels(&pooling, rows, first, count);
}

static void materialize(const FusedValues *fused) {
  ChannelAffine activation = activation_of(fused);
  if (fused->indices.data) {
    Pooling pooling = max_pool_backward_of(fused, &activation);
    pool_images(POOL_MAX_BACKWARD, &pooling);
  } else {
    channel_affine(&activation);
  }
}

static void max_pool(const Array *pooled, const Array *indices, const FusedValues *activation, const Window *window) {
  ChannelAffine affine = activation_of(activation);
  pool_images(
      POOL_MAX,
      &(Pooling){
          .image = &activation->values, .pooled = pooled, .indices = indices, .window = window, .affine = &affine});
}

// Channels that fill no wide vector are bound by arithmetic, not by memory.
static bool is_cheap_to_recompute(const FusedValues *gradient) {
  enum { WIDE_VECTOR = 16, SMALL_SHARE = 8 };
  int64_t channels = gradient->values.shape[1];
  return channels % WIDE_VECTOR <= channels / SMALL_SHARE;
}

static const RowGenerator *grad_generator(const FusedValues *gradient) {
  if (!is_cheap_to_recompute(gradient)) {
    return NULL;
  }
  const Array *values = &gradient->values;
  int64_t band_bytes = channel_band_rows(values) * values->shape[1] * dtype_size(values->dtype);
  RowGenerator *generator = pool_allocate(1, sizeof *generator);
  *generator =
      (RowGenerator){generate_gradient_rows, gradient, allocator_scratch(DEVICE_CPU, parallel_threads() * band_bytes)};
  return generator;
}

static void *take_scratch(int64_t bytes) { return allocator_scratch(DEVICE_CPU, bytes); }
static void run(const Program *program) { cpu_run_program(program, take_scratch); }

const FusionKernels cpu_fusion = {.run = run,
                                  .least_elements = 16384,
                                  .scale_and_offset = cpu_batch_norm_scale_and_offset,
                                  .materialize = materialize,
                                  .max_pool = max_pool,
                                  .grad_generator = grad_generator};
