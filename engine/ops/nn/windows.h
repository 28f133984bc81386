// The arguments that convolution and pooling share.
#ifndef DDP_OPS_NN_WINDOWS_H
#define DDP_OPS_NN_WINDOWS_H

#include "dispatch/kernel_calls.h"
#include "kernels/window.h"

// Reads one integer, or one for each of `axes` (1 to 3), as one for each axis. A single axis becomes the columns
// of a pair whose rows get `smallest`, which leaves them alone.
Ints window_setting(Value value, int axes, int64_t smallest, const char *argument);

// For messages: such a setting with one integer for each of the axes.
static inline const char *setting_text(Ints setting, int axes) {
  return ints_text((Ints){setting.at + setting.count - axes, axes});
}

// The setting of the rows and columns, without that of a depth.
static inline Ints of_plane(Ints setting) { return (Ints){setting.at + setting.count - 2, 2}; }

// From four pairs.
Window window_of(Ints size, Ints stride, Ints padding, Ints dilation);

// How many times the window fits along an axis. With `round_up`, a last one that hangs over counts too. It fails if
// there is no room for one.
int64_t window_count(const WindowAxis *axis, int64_t length, bool round_up);

// Checks that `input` is one sample or a batch of them, each with channels and `axes` more dimensions, and returns a
// view of it as (N, C, H, W), or with three axes as (N, C, D, H, W).
Tensor *as_images(Tensor *input, int axes);

// Gives a result the dimensions that as_images's `input` had.
Tensor *from_images(Tensor *result, const Tensor *input, int axes);

// Volumes (N, C, D, H, W) as images (N * D, C, H, W).
Tensor *slices_of(Tensor *volumes);

// The split rules for samples of (C, L) and of (C, D, H, W), like split_images.
bool split_signals(Call *call);
bool split_volumes(Call *call);

// For the `.data` of an operator that shares its functions with those of other numbers of axes.
#define AXES(count) (&(const int){count})
static inline int axes_of(const Call *call) { return *(const int *)call->op->data; }

// The last two sizes of (N, C, H, W).
static inline Ints image_size(Ints shape) { return (Ints){shape.at + 2, 2}; }

// Uninitialised and channels-last, with the batch size, dtype and device of `model`.
Tensor *new_images(const Tensor *model, int64_t channels, Ints size);

#endif
