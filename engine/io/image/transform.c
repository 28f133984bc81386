#include "io/image/transform.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "io/image/orientation.h"
#include "kernels/math/random.h"

enum { HEIGHT, WIDTH, AXES };

// Each choice has blocks of the draw to itself, so one option does not change what another does.
enum { FLIP_BLOCK, CROP_BLOCK, BOX_ATTEMPTS = 10 };

static double between(const double range[2], uint32_t word) {
  return range[0] + (range[1] - range[0]) * word * 0x1p-32;
}

// From 0 to `most`.
static int64_t up_to(int64_t most, uint32_t word) { return (int64_t)((double)(most + 1) * (word * 0x1p-32)); }

static void set_source_range(ResizeAxis *axis, int64_t start, int64_t length) {
  axis->source_start = start;
  axis->source_length = length;
}

// A box of random area and shape; if none fits, the largest one of an allowed shape in the middle.
static void choose_box(const ddp_image_recipe *recipe, RandomDraw draw, ResizeAxis *axes) {
  int64_t height = axes[HEIGHT].source_length, width = axes[WIDTH].source_length;
  double log_ratio[2] = {log(recipe->ratio[0]), log(recipe->ratio[1])};
  for (int attempt = 0; attempt < BOX_ATTEMPTS; attempt++) {
    PhiloxBlock words = philox(draw, CROP_BLOCK + attempt);
    double area = (double)(height * width) * between(recipe->scale, words.a), ratio = exp(between(log_ratio, words.b));
    double rows = rint(sqrt(area / ratio)), columns = rint(sqrt(area * ratio));
    if (rows >= 1 && rows <= (double)height && columns >= 1 && columns <= (double)width) {
      set_source_range(&axes[HEIGHT], up_to(height - (int64_t)rows, words.c), (int64_t)rows);
      set_source_range(&axes[WIDTH], up_to(width - (int64_t)columns, words.d), (int64_t)columns);
      return;
    }
  }
  int64_t rows = (int64_t)fmin((double)height, fmax(1, rint((double)width / recipe->ratio[0])));
  int64_t columns = (int64_t)fmin((double)width, fmax(1, rint((double)height * recipe->ratio[1])));
  set_source_range(&axes[HEIGHT], (height - rows) / 2, rows);
  set_source_range(&axes[WIDTH], (width - columns) / 2, columns);
}

static int64_t resized_length(const ddp_image_recipe *recipe, int axis, int64_t length, int64_t shorter) {
  if (recipe->crop == DDP_CROP_RANDOM_RESIZED) {
    return recipe->crop_size[axis];
  }
  if (recipe->shorter_side > 0) {
    return recipe->shorter_side * length / shorter;
  }
  return recipe->size[axis] > 0 ? recipe->size[axis] : length;
}

static bool plan(const Pixels *pixels, const ddp_image_recipe *recipe, RandomDraw draw, ResizeAxis *axes,
                 ImageProblem *problem) {
  axes[HEIGHT] = (ResizeAxis){.source_length = pixels->height};
  axes[WIDTH] = (ResizeAxis){.source_length = pixels->width};
  if (recipe->crop == DDP_CROP_RANDOM_RESIZED) {
    choose_box(recipe, draw, axes);
  }
  PhiloxBlock words = philox(draw, CROP_BLOCK);
  int64_t shorter = pixels->height < pixels->width ? pixels->height : pixels->width, padded[AXES];
  for (int i = 0; i < AXES; i++) {
    ResizeAxis *axis = &axes[i];
    axis->resized = resized_length(recipe, i, axis->source_length, shorter);
    axis->window_length = recipe->crop == DDP_CROP_NONE ? axis->resized : recipe->crop_size[i];
    padded[i] = axis->resized + recipe->padding_before[i] + recipe->padding_after[i];
    int64_t slack = padded[i] - axis->window_length;
    if (recipe->crop == DDP_CROP_RANDOM) {
      axis->window_start = up_to(slack, i == HEIGHT ? words.a : words.b) - recipe->padding_before[i];
    } else {
      // A half goes to the even side, as in Python.
      axis->window_start = slack < 0 ? slack / 2 : (int64_t)rint((double)slack / 2);
    }
  }
  int64_t height = axes[HEIGHT].window_length, width = axes[WIDTH].window_length;
  if (recipe->crop == DDP_CROP_RANDOM && (padded[HEIGHT] < height || padded[WIDTH] < width)) {
    return image_refuse(problem,
                        "is {%" PRId64 ", %" PRId64 "} pixels after any resize and padding, too small for "
                        "random_crop = {%" PRId64 ", %" PRId64 "}; give a larger resize or padding",
                        padded[HEIGHT], padded[WIDTH], height, width);
  }
  if ((double)height * (double)width > IMAGE_MAX_PIXELS) {
    return image_refuse(problem, "would become {%" PRId64 ", %" PRId64 "} pixels, but the limit is %d in all", height,
                        width, IMAGE_MAX_PIXELS);
  }
  return true;
}

static void convert_channels(float *planes, int64_t plane, int from, int to) {
  for (int channel = from; channel < to; channel++) {
    memcpy(planes + channel * plane, planes, plane * sizeof *planes);
  }
  for (int64_t i = 0; from > to && i < plane; i++) {
    // The luma of ITU-R BT.601, in a form that leaves grey pixels exact.
    float green = planes[plane + i];
    planes[i] = green + 0.299F * (planes[i] - green) + 0.114F * (planes[2 * plane + i] - green);
  }
}

bool image_transform(Image *image, const ddp_image_recipe *recipe, RandomDraw draw, ImageSample *sample,
                     ImageProblem *problem) {
  ResizeAxis axes[AXES];
  const Pixels *pixels = &image->pixels;
  if ((recipe->upright && !image_turn_upright(image, problem)) || !plan(pixels, recipe, draw, axes, problem)) {
    return false;
  }
  sample->height = axes[HEIGHT].window_length;
  sample->width = axes[WIDTH].window_length;
  int64_t plane = sample->height * sample->width;
  int most_channels = pixels->channels > recipe->channels ? pixels->channels : recipe->channels;
  sample->planes = malloc(plane * most_channels * sizeof *sample->planes);
  bool mirrored = philox(draw, FLIP_BLOCK).a * 0x1p-32 < recipe->flip_probability;
  if (!sample->planes || !resize_pixels(pixels, axes[HEIGHT], axes[WIDTH], mirrored, sample->planes)) {
    return image_refuse(problem, "cannot be read: out of memory");
  }
  convert_channels(sample->planes, plane, pixels->channels, recipe->channels);
  for (int channel = 0; channel < recipe->channels; channel++) {
    if (recipe->mean[channel] != 0 || recipe->std[channel] != 1) {
      normalize_plane(sample->planes + channel * plane, plane, recipe->mean[channel], recipe->std[channel]);
    }
  }
  return true;
}
