// NumPy's npy: a magic word, a version, the header's length, the header, and the values. The header is a Python
// literal, {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, which is parsed and never evaluated.
#ifndef DDP_IO_TENSORS_NPY_H
#define DDP_IO_TENSORS_NPY_H

#include "core/tensor.h"
#include "io/file/input.h"

bool starts_as_npy(Input *input);
Tensor *read_npy(Input *input);

#endif
