// Reads safetensors. The whole header is checked against the file's size before any tensor is allocated.
#ifndef DDP_IO_TENSORS_SAFETENSORS_READ_H
#define DDP_IO_TENSORS_SAFETENSORS_READ_H

#include "io/file/input.h"
#include "io/tensors/contents.h"

void read_safetensors(Input *input, Contents *contents);

#endif
