// What a file of tensors holds, and the readers that fill it in.
//
// The pool owns a Contents. It keeps its own copy of each name and text, and a reference to each tensor.
#ifndef DDP_IO_CONTENTS_H
#define DDP_IO_CONTENTS_H

#include "core/tensor.h"
#include "io/input.h"

typedef struct ddp_file_contents {
  Object object;
  Device device; // Each tensor moves there as it is added.
  bool has_names;
  ddp_file_entry *entries;
  int64_t count, capacity;
} Contents;

Contents *contents_new(Device device);
void contents_add_tensor(Contents *contents, const char *name, Tensor *tensor);
void contents_add_text(Contents *contents, const char *name, const char *text, size_t bytes);

// Tells the format by content, and reads the file.
Contents *read_tensor_file(const char *path, Device device);

// Each starts at the first byte of an input that is known to be of its format.
Tensor *read_idx(Input *input);
Tensor *read_npy(Input *input);
void read_npz(Input *file, Contents *contents);
void read_safetensors(Input *input, Contents *contents);

bool starts_as_npy(Input *input);
_Noreturn void refuse_pickle(const char *name);

#endif
