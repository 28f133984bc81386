// Tells whether the first row of a CSV table names its columns. Where the rows below do not show it, that is an error.
#ifndef DDP_IO_CSV_HEADER_H
#define DDP_IO_CSV_HEADER_H

#include "io/csv/preview.h"

// `first` is the table's first row in the preview.
bool csv_is_header(const Preview *preview, int first);

// numpy.savetxt writes its header as a comment. Returns false unless the one above that row has a name for each column.
bool csv_header_in_comment(const Preview *preview, int first, int width, Row *names);

#endif
