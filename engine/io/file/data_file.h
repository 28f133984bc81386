// A file that stays open, and is read at any place. Its bytes stay in the system's page cache, which all ranks of a
// host share. It is read with pread, since a mapping would kill the process if the file were cut short.
#ifndef DDP_IO_FILE_DATA_FILE_H
#define DDP_IO_FILE_DATA_FILE_H

#include <time.h>

#include "core/object.h"

typedef struct ddp_data_file {
  Object object;
  const char *path;
  int descriptor;
  int64_t bytes;
  struct timespec modified;
} DataFile;

// The pool owns it.
DataFile *data_file_open(const char *path);

// Fails if the file has been written to since it was opened.
void data_file_read(const DataFile *file, int64_t offset, int64_t bytes, void *destination);

// Of its size and its bytes; beyond 4 GB, of that many bytes in evenly spread blocks.
uint64_t data_file_digest(const DataFile *file);

#endif
