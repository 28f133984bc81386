// Saves tensors of which some are split, as a collective of the world. No rank holds more than a piece of any of them.
//
// Each file that the ranks name is written by the first rank that names it. Whether two paths lead to one file is
// found by looking for the writer's temporary, so it does not matter which hosts share a folder.
#ifndef DDP_IO_TENSORS_SPLIT_SAVE_H
#define DDP_IO_TENSORS_SPLIT_SAVE_H

#include "core/tensor.h"

// `path` may be NULL on a rank that wants no file. It returns once all files are in place, or fails on all ranks.
void save_with_split_tensors(const char *path, const ddp_file_entry *entries, int64_t count, bool with_checksum);

#endif
