// The classes of a CSV column that is read as labels, which count from 1.
#ifndef DDP_IO_CSV_CLASSES_H
#define DDP_IO_CSV_CLASSES_H

#include "io/csv/columns.h"

typedef struct Classes {
  StringList *names;     // In the order of their labels.
  struct json_t *labels; // By name.
} Classes;

// The classes that `wanted` lists, or else all texts of the column in byte order. The pool owns them.
Classes *csv_find_classes(const Layout *layout, int64_t column, const ddp_csv_column *wanted);

// 0 for a text that is no class.
int64_t csv_label_of(const Classes *classes, Field field);

#endif
