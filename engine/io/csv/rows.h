// Cuts CSV text into rows and fields, which point into the text.
//
// A Scanner is a position: copy it to look ahead. Copies share one list of fields, so a Row lasts only until the next
// row is scanned by any of them.
#ifndef DDP_IO_CSV_ROWS_H
#define DDP_IO_CSV_ROWS_H

#include <stdbool.h>
#include <stdint.h>

#include "io/text/text_file.h"

// Without its quotes and the spaces around it.
typedef struct Field {
  const char *start;
  uint32_t length;
  bool is_quoted;
} Field;

typedef struct Row {
  const Field *fields;
  int count;
  int extent; // Up to the last field that is not empty.
  int64_t line;
  bool follows_gap;    // An empty row lies just above it.
  const char *comment; // What follows the "# " of the last comment above it, or NULL.
  const char *problem; // Why its last field cannot be read, or NULL.
} Row;

typedef struct Scanner {
  const char *path;
  const char *at;
  int64_t line;
  char separator; // A space stands for any run of spaces and tabs.
  struct FieldList *list;
} Scanner;

Scanner csv_scanner(const char *path, Text text);
void csv_skip_line(Scanner *scanner);

// Passes over comments and empty rows, and returns false at the end. Only the first reports a problem without failing.
bool csv_try_row(Scanner *scanner, Row *row);
bool csv_next_row(Scanner *scanner, Row *row);

// Whether only comments and empty rows are left. It leaves the latest row as it is.
bool csv_is_at_end(Scanner scanner);

// With one quote for each doubled one, and "\n" for any line ending.
const char *csv_field_text(Field field);

// In quotes and cut short, for a message.
const char *csv_field_quote(Field field);

#endif
