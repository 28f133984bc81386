// Chooses the columns of a CSV table that are read, and names them.
#ifndef DDP_IO_CSV_COLUMNS_H
#define DDP_IO_CSV_COLUMNS_H

#include "core/tensor.h"
#include "io/csv/layout.h"
#include "io/text/string_list.h"

// Returns positions from 0. If none is wanted, all columns are chosen but the unnamed ones at the left, which are an
// index.
Ints csv_choose_columns(const Layout *layout, const ddp_csv_column *wanted, int count);

// NULL if there is no header.
StringList *csv_column_names(const Layout *layout, Ints columns);

// For a message: `data.csv, line 7, column 2 ("age")`.
const char *csv_place(const Layout *layout, const Row *row, int64_t column);

#endif
