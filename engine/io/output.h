// Writes a file so that its path always holds the whole old content or the whole new one, whatever is killed.
//
// The bytes go to a temporary file beside the target, which output_commit syncs and renames. The pool owns an Output,
// and removes the temporary if it was not committed. Every failure names the file and the cause. A link is followed,
// and a file that is replaced hands on its mode and owner. Of several writers to one path, the last to commit wins.
#ifndef DDP_IO_OUTPUT_H
#define DDP_IO_OUTPUT_H

#include <stddef.h>

typedef struct Output Output;

Output *output_open(const char *path);
void output_write(Output *output, const void *data, size_t bytes);

// What follows overwrites the file from its start.
void output_rewind(Output *output);

void output_commit(Output *output);

#endif
