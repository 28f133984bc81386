// The arguments that convolution and pooling share.
#ifndef DDP_OPS_NN_WINDOWS_H
#define DDP_OPS_NN_WINDOWS_H

#include "dispatch/kernel_calls.h"
#include "kernels/window.h"

// Reads one integer, or one for each of `axes` (1 or 2), as a pair for rows and columns. With one axis the rows get
// `smallest`, which leaves them alone.
Ints window_pair(Value value, int axes, int64_t smallest, const char *argument);

// From four pairs.
Window window_of(Ints size, Ints stride, Ints padding, Ints dilation);

// How many times the window fits along an axis. With `round_up`, a last one that hangs over counts too. It fails if
// there is no room for one.
int64_t window_count(const WindowAxis *axis, int64_t length, bool round_up);

// Checks that `input` is one sample or a batch of them, each with channels and `axes` more dimensions, and returns a
// view of it as (N, C, H, W).
Tensor *as_images(Tensor *input, int axes);

// Gives a result the dimensions that as_images's `input` had.
Tensor *from_images(Tensor *result, const Tensor *input, int axes);

// The last two sizes of (N, C, H, W).
static inline Ints image_size(Ints shape) { return (Ints){shape.at + 2, 2}; }

// Uninitialised and channels-last, with the batch size, dtype and device of `model`.
Tensor *new_images(const Tensor *model, int64_t channels, Ints size);

#endif
