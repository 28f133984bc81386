// Kernel calls that record no history, for the forward functions of operators.
#ifndef DDP_DISPATCH_KERNEL_CALLS_H
#define DDP_DISPATCH_KERNEL_CALLS_H

#include "dispatch/operator.h"

// The dtype of an elementwise result, by PyTorch's rules: scalars and numbers give way within their category.
DType promoted_dtype(Tensors tensors);

// Writes the shape that all tensors broadcast to into `shape`, which has room for MAX_DIMS.
Ints broadcast_shape(Tensors tensors, int64_t *shape);

// A window of `shape` that repeats `tensor`'s elements.
Tensor *broadcast_window(const Tensor *tensor, Ints shape);

// output = formula(inputs). Inputs are broadcast, and scalars on the CPU serve any device.
void run_map(Formula formula, DType arithmetic, Tensor *output, Tensors inputs);

// The same into a new tensor, which may be deferred (dispatch/fusion.h). It is laid out like `model`, or row-major.
Tensor *map_result(Formula formula, DType arithmetic, Tensors inputs, Ints shape, DType dtype, Device device,
                   const Tensor *model);

// A new tensor with the source's layout and device, which may be deferred too.
Tensor *converted_copy(Tensor *source, DType dtype);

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
