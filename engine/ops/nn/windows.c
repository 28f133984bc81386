#include "ops/nn/windows.h"

#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

// Small enough that no arithmetic on a window overflows.
enum { LARGEST_SETTING = 1 << 30 };

Ints window_setting(Value value, int axes, int64_t smallest, const char *argument) {
  Ints given = ints_of(value);
  REQUIRE(given.count == 1 || given.count == axes, "%s must be one integer%s, not %s", argument,
          axes == 3   ? " or three"
          : axes == 2 ? " or two"
                      : "",
          ints_text(given));
  for (int i = 0; i < given.count; i++) {
    REQUIRE(given.at[i] >= smallest, "%s must be at least %" PRId64 ", not %" PRId64, argument, smallest, given.at[i]);
    REQUIRE(given.at[i] <= LARGEST_SETTING, "%s must be at most %d, not %" PRId64, argument, LARGEST_SETTING,
            given.at[i]);
  }
  int count = axes == 1 ? 2 : axes;
  int64_t *settings = pool_allocate((size_t)count, sizeof *settings);
  for (int i = 0; i < count; i++) {
    settings[i] = i < count - axes ? smallest : given.at[given.count == 1 ? 0 : i];
  }
  return (Ints){settings, count};
}

Window window_of(Ints size, Ints stride, Ints padding, Ints dilation) {
  return (Window){.rows = {size.at[0], stride.at[0], padding.at[0], dilation.at[0]},
                  .columns = {size.at[1], stride.at[1], padding.at[1], dilation.at[1]}};
}

int64_t window_count(const WindowAxis *axis, int64_t length, bool round_up) {
  int64_t room = length + 2 * axis->padding - window_extent(axis) + (round_up ? axis->stride - 1 : 0);
  REQUIRE(room >= 0,
          "the kernel spans %" PRId64 " positions, but the input has only %" PRId64
          " there, padding included; use a larger input, more padding or a smaller kernel",
          window_extent(axis), length + 2 * axis->padding);
  int64_t last = room / axis->stride;
  // A window may hang over the end, but not start there.
  return round_up && window_tap(axis, last, 0) >= length ? last : last + 1;
}

Tensor *as_images(Tensor *input, int axes) {
  require_real(input, "input");
  const char *sizes = axes == 3 ? "D, H, W" : axes == 2 ? "H, W" : "L";
  REQUIRE(input->ndim == axes + 1 || input->ndim == axes + 2, "input must have shape (N, C, %s) or (C, %s), not %s",
          sizes, sizes, ints_text(shape_of(input)));
  REQUIRE(shape_numel((Ints){input->shape + input->ndim - axes, axes}) > 0,
          "input has shape %s, but only its batch may be empty", ints_text(shape_of(input)));
  Tensor *images = input->ndim == axes + 1 ? OP(unsqueeze, input, 0) : input;
  return axes == 1 ? OP(unsqueeze, images, 2) : images;
}

Tensor *from_images(Tensor *result, const Tensor *input, int axes) {
  if (axes == 1) {
    result = OP(squeeze, result, 2);
  }
  return input->ndim == axes + 1 ? OP(squeeze, result, 0) : result;
}

Tensor *slices_of(Tensor *volumes) {
  return OP(permute, OP(flatten, OP(permute, volumes, INTS(0, 2, 3, 4, 1)), 0, 1), INTS(0, 3, 1, 2));
}

bool split_signals(Call *call) { return split_rows(call, last_dims(ARG(0), 2)); }
bool split_volumes(Call *call) { return split_rows(call, last_dims(ARG(0), 4)); }

Tensor *new_images(const Tensor *model, int64_t channels, Ints size) {
  return tensor_empty_channels_last(INTS(model->shape[0], channels, size.at[0], size.at[1]), model->dtype,
                                    model->device);
}
