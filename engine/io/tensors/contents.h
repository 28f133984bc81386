// What a file of tensors holds.
//
// The pool owns a Contents. It keeps its own copy of each name and text, and a reference to each tensor.
#ifndef DDP_IO_TENSORS_CONTENTS_H
#define DDP_IO_TENSORS_CONTENTS_H

#include "core/tensor.h"
#include "io/text/string_list.h"

typedef struct ddp_file_contents {
  Object object;
  Device device; // Each tensor moves there as it is added.
  bool has_names;
  ddp_file_entry *entries;
  int64_t count, capacity;
  StringList *unread;  // For each array that is no tensor, its name and then the reason.
  const char **chosen; // Sorted, or NULL for all names. It lasts only while the file is read.
  int64_t chosen_count;
} Contents;

Contents *contents_new(Device device);

// Readers pass over the tensors that were not chosen.
void contents_choose(Contents *contents, const char *const *names, int64_t count);
bool contents_wants(const Contents *contents, const char *name);

void contents_add_tensor(Contents *contents, const char *name, Tensor *tensor);
void contents_add_text(Contents *contents, const char *name, const char *text, size_t bytes);

#endif
