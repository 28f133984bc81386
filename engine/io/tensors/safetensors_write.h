// Writes safetensors. The same tensors always give the same bytes: wider types come first, so that all data is aligned,
// and then names decide the order.
#ifndef DDP_IO_TENSORS_SAFETENSORS_WRITE_H
#define DDP_IO_TENSORS_SAFETENSORS_WRITE_H

#include "core/tensor.h"

// The names of the tensors differ, and so do those of the texts.
void write_safetensors(const char *path, const ddp_file_entry *entries, int64_t count, bool with_checksum);

#endif
