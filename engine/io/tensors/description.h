// A checkpoint's description: a JSON list of objects of strings, kept in a uint8 tensor.
#ifndef DDP_IO_TENSORS_DESCRIPTION_H
#define DDP_IO_TENSORS_DESCRIPTION_H

#include "core/tensor.h"

// Writes each key and value with a NUL after it, and one more NUL after each object. `words` needs as many bytes as
// the tensor has. Returns how many it wrote.
int64_t description_unpack(const Tensor *description, char *words);

#endif
