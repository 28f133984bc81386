// Turns the chosen fields of each CSV row into a row of a tensor.
//
// A file has one decimal mark. Unless it is given, the first value that can be read with only one mark settles it.
#ifndef DDP_IO_CSV_CELLS_H
#define DDP_IO_CSV_CELLS_H

#include "io/csv/classes.h"

typedef struct Cells {
  const Layout *layout;
  Ints columns;
  const Classes **classes; // For each of the columns; NULL for one of numbers.
  DType dtype;
  bool is_dtype_given; // Then it may round large numbers.
  ddp_csv_missing missing;
  double filling;
  char decimal;               // 0 until it is settled.
  const char *decimal_reason; // For messages.
  double *values;             // Of the latest row, with NaN for labels and for what is missing.
} Cells;

// Rows of a 16-bit dtype are stored as float32.
static inline DType csv_stored_dtype(DType dtype) {
  return dtype == DTYPE_FLOAT16 || dtype == DTYPE_BFLOAT16 ? DTYPE_FLOAT32 : dtype;
}

// Writes the row to `destination`, and returns false if it is to be dropped. `rest` is where the next row starts.
bool csv_convert_row(Cells *cells, Row *row, const Scanner *rest, void *destination);

#endif
