// NumPy's npy: a magic word, a version, the header's length, the header, and the values. The header is a Python
// literal, {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, which is parsed and never evaluated.
#ifndef DDP_IO_TENSORS_NPY_H
#define DDP_IO_TENSORS_NPY_H

#include "core/tensor.h"
#include "io/file/input.h"

bool starts_as_npy(Input *input);
Tensor *read_npy(Input *input);

typedef struct NpyArray {
  Tensor *tensor;
  const char *text;        // For strings, as npy_strings.h gives them.
  const char *unsupported; // Why there is no tensor.
} NpyArray;

// As read_npy, but a type that tensors lack is no error. The rest of the input may then be unread.
NpyArray read_npy_array(Input *input);

#endif
