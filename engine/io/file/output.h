// Writes a file so that its path always holds the whole old content or the whole new one, whatever is killed.
//
// The bytes go to a temporary file beside the target, which output_commit syncs and renames. The pool owns an Output,
// and removes the temporary if it was not committed. Every failure names the file and the cause. A link is followed,
// and a file that is replaced hands on its mode and owner. Of several writers to one path, the last to commit wins.
#ifndef DDP_IO_FILE_OUTPUT_H
#define DDP_IO_FILE_OUTPUT_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct ddp_output Output;

Output *output_open(const char *path);
void output_write(Output *output, const void *data, size_t bytes);

// Gives a reference with which it outlasts the pool. Releasing that removes the temporary, unless it was committed.
Output *output_keep(Output *output);

// For a library's callback, which must not unwind: it returns false, and the second function then fails with the cause.
bool output_try_write(Output *output, const void *data, size_t bytes);
void output_require_written(const Output *output);

// After either, writing starts at the first byte again. Only the second discards what was written.
void output_rewind(Output *output);
void output_truncate(Output *output);

// For a file whose name is known only once it is written. The new path must be on the same file system.
void output_retarget(Output *output, const char *path);

// What tells another process, on any host, whether a path of its own leads to the file that an output will replace.
typedef struct OutputClaim {
  char temporary[NAME_MAX + 1], target[NAME_MAX + 1];
} OutputClaim;

OutputClaim output_claim(const Output *output);
bool output_claim_covers(const OutputClaim *claim, const char *path);

void output_commit(Output *output);

// Opens, writes and commits.
void output_write_file(const char *path, const void *data, size_t bytes);

#endif
