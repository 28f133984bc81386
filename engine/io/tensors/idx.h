// IDX, the format of MNIST: two zero bytes, a type code, the number of dimensions, a 32-bit size for each, and then
// the values in row-major order. Sizes and values are big-endian.
#ifndef DDP_IO_TENSORS_IDX_H
#define DDP_IO_TENSORS_IDX_H

#include "core/tensor.h"
#include "io/file/input.h"

Tensor *read_idx(Input *input);

#endif
