// Finds a CSV file's separator: the one that splits its rows most evenly, and of those, brings out the most numbers.
#ifndef DDP_IO_CSV_SEPARATOR_H
#define DDP_IO_CSV_SEPARATOR_H

#include "io/csv/preview.h"

// `decimal` is 0 if it is not known. It overwrites `preview`.
char csv_find_separator(Preview *preview, Scanner scanner, char decimal);

// Reads Excel's first line, `sep=;`. Returns 0 if it is not there.
char csv_read_separator_line(Scanner *scanner);

#endif
