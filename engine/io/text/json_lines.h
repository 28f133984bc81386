// Finds the records of a JSON Lines file: its lines that are not blank. It does not parse them.
//
// The index lists only one line in every few kilobytes, so its size does not depend on how short the lines are. The
// lines between two entries are read together, and counted again.
#ifndef DDP_IO_TEXT_JSON_LINES_H
#define DDP_IO_TEXT_JSON_LINES_H

#include "io/file/data_file.h"

typedef struct ddp_json_lines JsonLines;

// The pool owns it. A file of another kind, such as gzip or UTF-16, is refused by that name.
JsonLines *json_lines_index(DataFile *file);

int64_t json_lines_count(const JsonLines *lines);

// The index counts from 0. The text lasts until the next call.
ddp_line json_lines_read(JsonLines *lines, int64_t index);

#endif
