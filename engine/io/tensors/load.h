// Tells a file's format by its first bytes, and reads it. Files that are often mistaken for tensors get advice.
#ifndef DDP_IO_TENSORS_LOAD_H
#define DDP_IO_TENSORS_LOAD_H

#include "io/tensors/contents.h"

Contents *read_tensor_file(const char *path, Device device);

#endif
