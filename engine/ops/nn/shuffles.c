// Operators that move elements between the channels and the pixels of images.
#include <inttypes.h>
#include <string.h>

#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/placement/rules.h"

static int64_t checked_factor(const Call *call, const char *argument) {
  int64_t factor = call->args[1].integer;
  REQUIRE(ARG(0)->ndim >= 3, "input must have shape (..., C, H, W), not %s", ints_text(shape_of(ARG(0))));
  REQUIRE(factor > 0 && factor <= INT32_MAX, "%s must be from 1 to %d, not %" PRId64, argument, INT32_MAX, factor);
  return factor;
}

// Cuts each image into five `parts`, puts those into another order, and joins them to the three sizes of `image`.
static Tensor *rearranged(Tensor *input, const int64_t *parts, Ints order, const int64_t *image) {
  int leading = input->ndim - 3;
  int64_t shape[MAX_DIMS], images = shape_numel((Ints){input->shape, leading});
  memcpy(shape, input->shape, leading * sizeof *shape);
  memcpy(shape + leading, image, 3 * sizeof *shape);
  Tensor *cut = OP(reshape, input, INTS(images, parts[0], parts[1], parts[2], parts[3], parts[4]));
  return OP(reshape, OP(_contiguous, OP(permute, cut, order)), ((Ints){shape, input->ndim}));
}

static Tensor *pixel_shuffle_composite(Call *call) {
  int64_t factor = checked_factor(call, "upscale_factor");
  const int64_t *size = ARG(0)->shape + ARG(0)->ndim - 3;
  REQUIRE(size[0] % (factor * factor) == 0, "the channels of input %s must be a multiple of %" PRId64 " squared",
          ints_text(shape_of(ARG(0))), factor);
  int64_t channels = size[0] / (factor * factor);
  return rearranged(ARG(0), INTS(channels, factor, factor, size[1], size[2]).at, INTS(0, 1, 4, 2, 5, 3),
                    INTS(channels, shape_numel(INTS(size[1], factor)), shape_numel(INTS(size[2], factor))).at);
}

OPERATOR(pixel_shuffle, DDP_AS_FUNCTIONAL, "Tensor input, Int upscale_factor",
         "Rearranges (..., C * r * r, H, W) into (..., C, H * r, W * r).", .composite = pixel_shuffle_composite,
         .split = split_images);

static Tensor *pixel_unshuffle_composite(Call *call) {
  int64_t factor = checked_factor(call, "downscale_factor");
  const int64_t *size = ARG(0)->shape + ARG(0)->ndim - 3;
  REQUIRE(size[1] % factor == 0 && size[2] % factor == 0,
          "the height and width of input %s must be multiples of %" PRId64, ints_text(shape_of(ARG(0))), factor);
  int64_t height = size[1] / factor, width = size[2] / factor;
  return rearranged(ARG(0), INTS(size[0], height, factor, width, factor).at, INTS(0, 1, 3, 5, 2, 4),
                    INTS(shape_numel(INTS(size[0], factor, factor)), height, width).at);
}

OPERATOR(pixel_unshuffle, DDP_AS_FUNCTIONAL, "Tensor input, Int downscale_factor",
         "Rearranges (..., C, H * r, W * r) into (..., C * r * r, H, W).", .composite = pixel_unshuffle_composite,
         .split = split_images);

static Tensor *channel_shuffle_composite(Call *call) {
  Tensor *input = ARG(0);
  int64_t groups = call->args[1].integer;
  REQUIRE(input->ndim >= 3, "input must have shape (N, C, ...) with 3 dimensions or more, not %s",
          ints_text(shape_of(input)));
  REQUIRE(groups > 0 && input->shape[1] % groups == 0, "groups must divide the channels of input %s, but is %" PRId64,
          ints_text(shape_of(input)), groups);
  Ints parts = INTS(input->shape[0], groups, input->shape[1] / groups, reduced_count(shape_of(input), ~3U));
  return OP(reshape, OP(_contiguous, OP(transpose, OP(reshape, input, parts), 1, 2)), shape_of(input));
}

static bool split_channel_shuffle(Call *call) { return split_rows(call, 1U << 1); }

OPERATOR(channel_shuffle, DDP_AS_FUNCTIONAL, "Tensor input, Int groups",
         "Interleaves the channels of (N, C, ...) from this many groups.", .composite = channel_shuffle_composite,
         .split = split_channel_shuffle);
