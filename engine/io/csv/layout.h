// Finds the table in a CSV file: its separator, its header, its width, and where its rows start and end.
//
// The first rows decide, and reading then holds every row to what was found.
#ifndef DDP_IO_CSV_LAYOUT_H
#define DDP_IO_CSV_LAYOUT_H

#include "ddp.h"
#include "io/csv/rows.h"

typedef struct Layout {
  Scanner data;           // Over the rows of data.
  const char *values_end; // Only empty values lie beyond it.
  int width;
  int64_t first_line; // Of the row that set the width.
  const char **names; // NULL without a header.
} Layout;

Layout csv_find_layout(Text text, const ddp_csv_request *options);

#endif
