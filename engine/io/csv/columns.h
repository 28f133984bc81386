// Chooses the columns of a CSV table that are read, and names them.
#ifndef DDP_IO_CSV_COLUMNS_H
#define DDP_IO_CSV_COLUMNS_H

#include "core/tensor.h"
#include "io/csv/layout.h"
#include "io/text/string_list.h"

// Returns positions from 0.
Ints csv_find_columns(const Layout *layout, const ddp_csv_column *wanted, int count);

// All but those in `left_out`, and unnamed ones at the left that only number the rows and are not in `kept`.
Ints csv_default_columns(const Layout *layout, Ints left_out, Ints kept);

// Where a list has a column, or -1.
int csv_index_of(Ints columns, int64_t column);

// NULL if there is no header.
StringList *csv_column_names(const Layout *layout, Ints columns);

// For a message: `data.csv, line 7, column 2 ("age")`.
const char *csv_place(const Layout *layout, const Row *row, int64_t column);

#endif
