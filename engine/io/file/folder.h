// Lists and makes folders.
#ifndef DDP_IO_FILE_FOLDER_H
#define DDP_IO_FILE_FOLDER_H

#include "io/text/string_list.h"

// The pool owns the lists.
ddp_folder_listing folder_list(const char *path);

// Also makes the folders above it. One that exists is no error.
void folder_make(const char *path);

// The folder that holds `path`, ending in a slash.
const char *folder_of(const char *path);

#endif
