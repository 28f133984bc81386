// Writes safetensors. The same tensors always give the same bytes: wider types come first, so that all data is aligned,
// and then names decide the order.
#ifndef DDP_IO_TENSORS_SAFETENSORS_WRITE_H
#define DDP_IO_TENSORS_SAFETENSORS_WRITE_H

#include "core/tensor.h"
#include "io/file/output.h"

// The names of the tensors differ, and so do those of the texts. It commits the output. Split tensors are read as
// pieces_read says, and a rank without an output only sends its shares of them.
void write_safetensors(Output *output, const ddp_file_entry *entries, int64_t count, bool with_checksum);

#endif
