// Finds where a CSV file's title ends. A line belongs to the title only if it cannot be a row or the header of the
// table below it, and a line of only numbers never does.
#ifndef DDP_IO_CSV_TITLE_H
#define DDP_IO_CSV_TITLE_H

#include "ddp.h"
#include "io/csv/preview.h"

// The row of the preview at which the table starts: its header if it has one.
int csv_skip_title(const Preview *preview, ddp_csv_header header);

#endif
