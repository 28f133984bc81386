// The temporary files of output.h, and the removal of those whose writers were killed.
//
// Each has a name of its own, ".ddp-partial-HOST-RANDOM", so writers never share one. Its writer holds a lock on it,
// which ends with the process. Locks may not reach other hosts, so a file of theirs must also have lain untouched
// for an hour before it counts as abandoned.
#ifndef DDP_IO_FILE_TEMPORARIES_H
#define DDP_IO_FILE_TEMPORARIES_H

#include <sys/types.h>

typedef struct Temporary {
  const char *path; // The pool's; NULL if the file could not be made, and then errno says why.
  int descriptor;   // Keep it open until the file is renamed or removed.
} Temporary;

// `folder` ends with a slash.
Temporary temporary_create(const char *folder, mode_t mode);

// Removes the folder's abandoned temporaries, as far as it may.
void temporaries_sweep(const char *folder);

#endif
