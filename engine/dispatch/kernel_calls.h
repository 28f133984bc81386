// What the forward functions of operators share: checks, and kernel calls that record no history.
#ifndef DDP_DISPATCH_KERNEL_CALLS_H
#define DDP_DISPATCH_KERNEL_CALLS_H

#include "dispatch/operator.h"

// Each names the argument and its value when it fails.
void require_real(const Tensor *tensor, const char *argument);
void require_dtype(const Tensor *tensor, DType dtype, const char *argument);
void require_ndim(const Tensor *tensor, int ndim, const char *argument);
void require_shape(const Tensor *tensor, Ints shape, const char *argument);

// Refuses a plain number that an integer dtype cannot hold. Any other tensor passes.
void require_representable(Tensor *value, DType dtype, const char *argument);

// Returns `indices`, which must be int32 or int64, as int64, and has the back end check their range.
// `things` is what they count: "classes", "rows".
Tensor *checked_indices(Tensor *indices, IndexRange range, const char *argument, const char *things);

// The dtype of an elementwise result, by PyTorch's rules: scalars and numbers give way within their category.
DType promoted_dtype(Tensors tensors);

// Writes the shape that all tensors broadcast to into `shape`, which has room for MAX_DIMS.
Ints broadcast_shape(Tensors tensors, int64_t *shape);

// A window of `shape` that repeats `tensor`'s elements.
Tensor *broadcast_window(const Tensor *tensor, Ints shape);

// output = formula(inputs). Inputs are broadcast, and scalars on the CPU serve any device.
void run_map(Formula formula, DType arithmetic, Tensor *output, Tensors inputs);

// Broadcasts, converts, and crosses devices.
void run_copy(Tensor *destination, Tensor *source);
void run_fill(Tensor *destination, double value);
Tensor *new_zeros(Ints shape, DType dtype, Device device);

// Each returns the tensor itself if it is already so, and otherwise a copy. All accept NULL.
Tensor *as_contiguous(Tensor *tensor);
Tensor *as_channels_last(Tensor *tensor);
Tensor *as_dtype(Tensor *tensor, DType dtype);
Tensor *on_device(Tensor *tensor, Device device);

// The value of a tensor of one element. It waits for the device.
double read_number(Tensor *tensor);

static inline const Array *array_or_null(const Tensor *tensor) { return tensor ? &tensor->array : NULL; }

#endif
