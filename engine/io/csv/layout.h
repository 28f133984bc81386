// Finds the table in a CSV file: its separator, its first row, its header and its width.
//
// Only the first rows are looked at, and reading then holds every row to what was found. A line with numbers is left
// out as part of a title only if a header follows it, so no wrong finding here loses data in silence.
#ifndef DDP_IO_CSV_LAYOUT_H
#define DDP_IO_CSV_LAYOUT_H

#include "ddp.h"
#include "io/csv/rows.h"

typedef struct Layout {
  Scanner data; // At the first row of data.
  int width;
  int64_t first_line; // Of the row that set the width.
  const char **names; // NULL without a header.
} Layout;

Layout csv_find_layout(Text text, const ddp_csv_request *options);

#endif
