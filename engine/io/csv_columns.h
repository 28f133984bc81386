// Chooses the columns of a CSV table that are read, and names them.
#ifndef DDP_IO_CSV_COLUMNS_H
#define DDP_IO_CSV_COLUMNS_H

#include "core/tensor.h"
#include "io/csv_layout.h"

// A list of names crosses to and from Lua as one text, with this after each.
#define CSV_NAME_END "\x1F"

// Returns positions from 0. In `wanted` they count from 1, or from -1 at the end, and a 0 stands for the next of
// `wanted_names`. If it is empty, all columns are chosen but the unnamed ones at the left, which are an index.
Ints csv_choose_columns(const Layout *layout, Ints wanted, const char *wanted_names);

const char *csv_joined_names(const Layout *layout, Ints columns);

// For a message: `data.csv, line 7, column 2 ("age")`.
const char *csv_place(const Layout *layout, const Row *row, int64_t column);

#endif
