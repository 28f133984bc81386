// Tells a file's format by its first bytes, and reads it. Files that are often mistaken for tensors get advice.
#ifndef DDP_IO_TENSORS_LOAD_H
#define DDP_IO_TENSORS_LOAD_H

#include "io/tensors/contents.h"

Contents *read_tensor_file(const char *path, Device device);

// The same with `mmap` and `names`. A name that the file lacks is left out.
Contents *read_tensor_file_with(const char *path, Device device, const ddp_load_options *options);

#endif
