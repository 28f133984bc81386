// Sampling images and volumes at the points of a grid, whose coordinates run from -1 to 1 and name the last axis first.
#include "backend/grid_sample.h"

#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/nn/cubic.h"

enum { BILINEAR, NEAREST, BICUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { MOST_AXES = 3, MOST_TAPS = 4 };

typedef struct Sampling {
  int64_t mode, padding;
  bool aligns_corners;
} Sampling;

// ---- By other operators ----

// Brings coordinates, in pixels from 0, into an axis of `size` as the padding says.
static Tensor *padded(Tensor *coordinates, int64_t size, Sampling how) {
  double low = how.aligns_corners ? 0 : -0.5, span = (double)(size - how.aligns_corners);
  if (how.padding == REFLECTION && span > 0) {
    Tensor *phase = OP(fmod, OP(abs, OP(sub, coordinates, low)), 2 * span);
    coordinates = OP(sub, low + span, OP(abs, OP(sub, phase, span)));
  }
  return how.padding == ZEROS ? coordinates : OP(_hardtanh, coordinates, 0, size - 1);
}

// The pixels that the points read along one axis. Each tensor is (N, 1, P).
typedef struct Axis {
  int count;
  Tensor *places[MOST_TAPS], *weights[MOST_TAPS]; // Places are whole reals, and may lie outside.
} Axis;

static Axis axis_of(Tensor *coordinates, int64_t size, Sampling how) {
  coordinates = OP(unsqueeze, coordinates, 1);
  if (how.mode == NEAREST) {
    // A gradient of zeros reaches the grid through the weight.
    return (Axis){1, {OP(round, OP(detach, coordinates))}, {OP(_hardtanh, coordinates, 1, 1)}};
  }
  Tensor *floors = OP(floor, OP(detach, coordinates)), *fraction = OP(sub, coordinates, floors);
  if (how.mode == BILINEAR) {
    return (Axis){2, {floors, OP(add, floors, 1)}, {OP(sub, 1, fraction), fraction}};
  }
  Axis axis = {.count = MOST_TAPS};
  for (int tap = 0; tap < MOST_TAPS; tap++) {
    axis.places[tap] = padded(OP(add, floors, tap - 1), size, how);
    axis.weights[tap] = cubic_weights(tap < 2 ? OP(add, fraction, 1 - tap) : OP(sub, tap - 1, fraction), -0.75);
  }
  return axis;
}

// The weighted sum along the axes from `first` on. `table` holds each plane's pixels after a zero, and `offsets` leads
// into it as far as the earlier axes say; it is negative outside.
static Tensor *sampled_along(Tensor *table, const Axis *axes, Ints sizes, int first, Tensor *offsets) {
  if (first == sizes.count) {
    Tensor *positions = OP(clamp, OP(add, offsets, 2), 1);
    return OP(gather, table, 2, OP(expand, positions, INTS(table->shape[0], table->shape[1], positions->shape[2])));
  }
  Tensor *sum = NULL;
  for (int tap = 0; tap < axes[first].count; tap++) {
    Tensor *places = axes[first].places[tap], *is_inside = OP(eq, places, OP(clamp, places, 0, sizes.at[first] - 1));
    Tensor *further = OP(long, places);
    further = OP(where, is_inside, offsets ? OP(add, further, offsets, sizes.at[first]) : further, -1);
    Tensor *values = sampled_along(table, axes, sizes, first + 1, further), *weights = axes[first].weights[tap];
    sum = sum ? OP(addcmul, sum, values, weights) : OP(mul, values, weights);
  }
  return sum;
}

// `coordinates` has those of each axis, as (N, P).
static Tensor *sampled_by_gathers(Tensor *input, Tensor *const *coordinates, Sampling how) {
  Ints sizes = {input->shape + 2, input->ndim - 2};
  Axis axes[MOST_AXES] = {0};
  for (int axis = 0; axis < sizes.count; axis++) {
    axes[axis] = axis_of(coordinates[axis], sizes.at[axis], how);
  }
  return sampled_along(OP(pad, OP(flatten, input, 2, -1), INTS(1, 0)), axes, sizes, 0, NULL);
}

// ---- Bilinear sampling of images, by a kernel ----

enum { IMAGES, ROWS, COLUMNS };

static Tensor *bilinear_reference(Call *call) {
  return sampled_by_gathers(ARG(IMAGES), (Tensor *[MOST_AXES]){ARG(ROWS), ARG(COLUMNS)}, (Sampling){.mode = BILINEAR});
}

// The kernel adds to a pixel's gradient in the arithmetic type, which is too short for millions of points on a few.
static bool bilinear_is_fused(const Call *call) {
  enum { MOST_POINTS_ON_PIXEL = 1 << 12 };
  int64_t pixels = ARG(IMAGES)->shape[2] * ARG(IMAGES)->shape[3];
  return backend_for(call->device)->grid_sample && ARG(IMAGES)->numel && ARG(ROWS)->numel && pixels < 1 << 30 &&
         ARG(ROWS)->shape[1] / pixels <= MOST_POINTS_ON_PIXEL;
}

static GridSample sample_of(Tensor *images, Tensor *rows, Tensor *columns, Tensor *sampled) {
  return (GridSample){array_or_null(as_contiguous(images)), array_or_null(as_contiguous(columns)),
                      array_or_null(as_contiguous(rows)), &as_contiguous(sampled)->array};
}

static Tensor *bilinear_forward(Call *call) {
  const Tensor *images = ARG(IMAGES);
  Tensor *sampled =
      tensor_empty(INTS(images->shape[0], images->shape[1], ARG(ROWS)->shape[1]), images->dtype, call->device);
  GridSample sample = sample_of(ARG(IMAGES), ARG(ROWS), ARG(COLUMNS), sampled);
  backend_for(call->device)->grid_sample->forward(&sample);
  return sampled;
}

static void bilinear_backward(const Backward *back) {
  Tensor *grad = as_contiguous(back->grad), *grads[COLUMNS + 1];
  for (int arg = IMAGES; arg <= COLUMNS; arg++) {
    bool is_needed = arg == IMAGES ? needs(back, IMAGES) : needs(back, ROWS) || needs(back, COLUMNS);
    grads[arg] = is_needed ? new_zeros(input_shape(back, arg), grad->dtype, grad->device) : NULL;
    GIVE(back, arg, grads[arg]);
  }
  GridSample sample = sample_of(saved_arg(back, IMAGES), saved_arg(back, ROWS), saved_arg(back, COLUMNS), grad);
  GridSample gradients = sample_of(grads[IMAGES], grads[ROWS], grads[COLUMNS], grad);
  backend_for(grad->device)->grid_sample->backward(&gradients, &sample);
}

OPERATOR(_bilinear_sample, INTERNAL, "Tensor images, Tensor rows, Tensor columns",
         "Samples images at points (N, P), in pixels from 0, with zeros outside.", .composite = bilinear_reference,
         .forward = bilinear_forward, .backward = bilinear_backward, .is_fused = bilinear_is_fused);

// ---- What users call ----

enum { INPUT, GRID, MODE, PADDING_MODE, ALIGN_CORNERS };

static void check_shapes(const Tensor *input, const Tensor *grid) {
  REQUIRE((input->ndim == 4 || input->ndim == 5) && shape_numel((Ints){input->shape + 2, input->ndim - 2}) > 0,
          "input must have shape (N, C, H, W) or (N, C, D, H, W), and some pixels, not %s", ints_text(shape_of(input)));
  REQUIRE(grid->ndim == input->ndim && grid->shape[0] == input->shape[0] &&
              grid->shape[grid->ndim - 1] == input->ndim - 2,
          "for input %s, grid must have shape %s, not %s", ints_text(shape_of(input)),
          input->ndim == 4 ? "(N, H, W, 2)" : "(N, D, H, W, 3)", ints_text(shape_of(grid)));
}

static Tensor *grid_sample_composite(Call *call) {
  Sampling how = {call->args[MODE].integer, call->args[PADDING_MODE].integer, call->args[ALIGN_CORNERS].integer};
  check_shapes(ARG(INPUT), ARG(GRID));
  require_real(ARG(INPUT), "input");
  require_dtype(ARG(GRID), ARG(INPUT)->dtype, "grid");
  int axes = ARG(INPUT)->ndim - 2;
  REQUIRE(how.mode != BICUBIC || axes == 2, "mode \"bicubic\" is for images, but input has shape %s",
          ints_text(shape_of(ARG(INPUT))));
  DType dtype = dtype_for_arithmetic(ARG(INPUT)->dtype);
  Tensor *input = OP(to, ARG(INPUT), dtype), *coordinates[MOST_AXES] = {0};
  Value parts[DDP_MAX_RESULTS];
  OP_RESULTS(parts, unbind, OP(flatten, OP(to, ARG(GRID), dtype), 1, axes), 2);
  int64_t shape[MAX_DIMS] = {input->shape[0], input->shape[1]};
  for (int axis = 0; axis < axes; axis++) {
    int64_t size = input->shape[2 + axis];
    Tensor *pixels =
        OP(add, (double)(size - 1) / 2, parts[0].tensors[axes - 1 - axis], (double)(size - how.aligns_corners) / 2);
    // A cubic pads each of its taps instead.
    coordinates[axis] = how.mode == BICUBIC ? pixels : padded(pixels, size, how);
    shape[2 + axis] = ARG(GRID)->shape[1 + axis];
  }
  Tensor *sampled = how.mode == BILINEAR && axes == 2 ? OP(_bilinear_sample, input, coordinates[0], coordinates[1])
                                                      : sampled_by_gathers(input, coordinates, how);
  return OP(to, OP(reshape, sampled, ((Ints){shape, input->ndim})), ARG(INPUT)->dtype);
}

static bool split_grid_sample(Call *call) {
  Split split = is_split(ARG(INPUT)) && ARG(INPUT)->split.dim == 0 ? ARG(INPUT)->split : ARG(GRID)->split;
  if (!split.partition || split.dim != 0 || ARG(INPUT)->ndim == 0 || ARG(GRID)->ndim == 0) {
    return false;
  }
  align_samples(call, INPUT, split);
  align_samples(call, GRID, split);
  run_on_shares(call, split);
  return mark_results(call, split);
}

OPERATOR(grid_sample, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor grid, {bilinear|nearest|bicubic} mode = bilinear, "
         "{zeros|border|reflection} padding_mode = zeros, Bool align_corners = false",
         "Samples images or volumes at the points of grid, (N, H, W, 2) or (N, D, H, W, 3): x, y and z from -1 to 1.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = grid_sample_composite, .split = split_grid_sample);

static Tensor *affine_grid_composite(Call *call) {
  Tensor theta = seen_by_script(ARG(0));
  Ints size = ints_of(call->args[1]);
  int axes = size.count - 2;
  require_real(&theta, "theta");
  REQUIRE(axes == 2 || axes == 3, "size must be {N, C, H, W} or {N, C, D, H, W}, not %s", ints_text(size));
  REQUIRE(shape_numel((Ints){size.at + 2, axes}) > 0, "size %s has no pixels", ints_text(size));
  require_shape(&theta, INTS(size.at[0], axes, axes + 1), "theta");
  DType dtype = dtype_for_arithmetic(theta.dtype);
  int64_t shape[MAX_DIMS] = {size.at[0], size.at[2], size.at[3], axes == 3 ? size.at[4] : 2, 3};
  // Each pixel's x, y, z if any, and 1.
  Tensor *columns[MOST_AXES + 1];
  for (int axis = 0; axis < axes; axis++) {
    int64_t count = size.at[2 + axis];
    double end = count > 1 && call->args[2].integer ? 1 : 1 - 1 / (double)count;
    Tensor *line = OP(linspace, -end, end, count, dtype, theta.device);
    columns[axes - 1 - axis] =
        OP(expand, OP(reshape, line, ((Ints){INTS(count, 1, 1).at, axes - axis})), ((Ints){size.at + 2, axes}));
  }
  columns[axes] = OP(ones_like, columns[0]);
  Tensor *pixels = OP(flatten, OP(stack, ((Tensors){columns, axes + 1}), -1), 0, -2);
  Tensor *points = OP(transpose, OP(linear, OP(to, ARG(0), dtype), pixels), 1, 2);
  return OP(to, OP(reshape, OP(_contiguous, points), ((Ints){shape, axes + 2})), theta.dtype);
}

OPERATOR(affine_grid, DDP_AS_FUNCTIONAL, "Tensor theta, Ints size, Bool align_corners = false",
         "The grid for grid_sample that the matrices theta, (N, 2, 3) or (N, 3, 4), make of an output of this size.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = affine_grid_composite, .split = split_decomposes);
