#include "backend/cpu/fusion.h"

#include "core/allocator.h"
#include "core/dtype.h"
#include "core/object.h"
#include "kernels/cpu/channels.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/pooling.h"

static ChannelAffine activation_of(const Recipe *recipe) {
  return (ChannelAffine){.output = &recipe->values,
                         .input = &recipe->input,
                         .center = &recipe->center,
                         .slope = &recipe->slope,
                         .offset = &recipe->offset,
                         .addend = recipe->addend.data ? &recipe->addend : NULL,
                         .rectifies = recipe->rectifies};
}

static Pooling unpicking_of(const Recipe *gradient, const ChannelAffine *gate) {
  return (Pooling){.image = &gradient->values,
                   .pooled = &gradient->pooled,
                   .taps = &gradient->taps,
                   .window = &gradient->window,
                   .affine = gradient->input.data ? gate : NULL};
}

static void make_gradient_rows(const void *gradient, void *rows, int64_t first, int64_t count) {
  ChannelAffine gate = activation_of(gradient);
  Pooling pooling = unpicking_of(gradient, &gate);
  unpick_pixels(&pooling, rows, first, count);
}

void cpu_recipe_fill(const Recipe *recipe) {
  ChannelAffine activation = activation_of(recipe);
  if (recipe->taps.data) {
    Pooling pooling = unpicking_of(recipe, &activation);
    pool_images(POOL_UNPICK, &pooling);
  } else {
    channel_affine(&activation);
  }
}

void cpu_recipe_max(const Array *pooled, const Array *taps, const Recipe *activation, const Window *window) {
  ChannelAffine affine = activation_of(activation);
  pool_images(
      POOL_MAX,
      &(Pooling){.image = &activation->values, .pooled = pooled, .taps = taps, .window = window, .affine = &affine});
}

// Channels that fill no wide vector are bound by arithmetic, not by memory.
bool cpu_recipe_is_quick(const Recipe *gradient) {
  enum { WIDE_VECTOR = 16, SMALL_SHARE = 8 };
  int64_t channels = gradient->values.shape[1];
  return channels % WIDE_VECTOR <= channels / SMALL_SHARE;
}

const RowMaker *cpu_recipe_rows(const Recipe *gradient) {
  const Array *values = &gradient->values;
  int64_t band_bytes = channel_band_rows(values) * values->shape[1] * dtype_size(values->dtype);
  RowMaker *maker = pool_allocate(1, sizeof *maker);
  *maker = (RowMaker){make_gradient_rows, gradient, allocator_scratch(DEVICE_CPU, parallel_threads() * band_bytes)};
  return maker;
}
