// Storages whose memory is a private mapping of part of a file. Writing to one never reaches the file.
//
// Reading a mapped page that the file has lost would kill the process. So the storage's pending work, which never
// ends, is to check that the file is as it was when it was opened.
#ifndef DDP_CORE_FILE_MAPPING_H
#define DDP_CORE_FILE_MAPPING_H

#include "core/tensor.h"

typedef struct MappedFile MappedFile;

// The pool owns both results. The file keeps its own copies of the name and the descriptor.
MappedFile *mapped_file_new(const char *name, int descriptor);
Storage *storage_map(MappedFile *file, int64_t offset, int64_t bytes);

bool storage_is_mapped(const Storage *storage);

// After a tensor has been read: if it is mapped, its pages stop being resident, except those that were written to.
void tensor_drop_mapped_pages(const Tensor *tensor);

#endif
