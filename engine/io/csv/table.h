// Reads a CSV table into a tensor and lists of strings. What the file leaves open is an error, never a guess.
#ifndef DDP_IO_CSV_TABLE_H
#define DDP_IO_CSV_TABLE_H

#include "core/tensor.h"
#include "io/text/string_list.h"

// The pool owns all of it.
typedef struct CsvTable {
  Tensor *values;
  StringList *names;    // NULL without a header.
  StringList **classes; // For each of the request's labels.
  StringList **strings; // For each of its strings.
} CsvTable;

CsvTable csv_read(const ddp_csv_request *request);

#endif
