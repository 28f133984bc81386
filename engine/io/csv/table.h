// Reads a CSV table into a tensor, in one pass over its rows. What the file leaves open is an error, never a guess.
#ifndef DDP_IO_CSV_TABLE_H
#define DDP_IO_CSV_TABLE_H

#include "core/tensor.h"

// The pool owns all that it returns.
ddp_csv_table csv_read(const ddp_csv_request *request);

#endif
