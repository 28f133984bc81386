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
  int extent;        // Up to the last field that is not empty.
  const char *start; // Of its line.
  int64_t line;
  bool follows_gap;    // An empty row lies between it and the row above.
  const char *comment; // What follows the "# " of the last comment above it, or NULL.
  const char *problem; // Why its last field cannot be read, or NULL.
} Row;

typedef struct Scanner {
  const char *path;
  const char *at;
  const char *end; // No row starts here or later.
  int64_t line;
  char separator; // A space stands for any run of spaces and tabs.
  char comment;   // Lines that start with it are passed over; 0 for none.
  // The table's width, or 0 above the table. A line of only separators is a row if it has that many fields, and so is
  // one that starts with "# " if `has_hash_rows` is set.
  int width;
  bool has_hash_rows;
  struct FieldList *list;
} Scanner;

Scanner csv_scanner(const char *path, Text text);
void csv_skip_line(Scanner *scanner);

// Passes over comments and empty lines, and returns false at the end. Only the first reports a problem without failing.
bool csv_try_row(Scanner *scanner, Row *row);
bool csv_next_row(Scanner *scanner, Row *row);

// Gives the row its own copy of its fields, which lasts while other rows are scanned.
void csv_keep_row(Row *row);

// An empty one past the end of the row.
static inline Field csv_field_at(const Row *row, int64_t column) {
  return column < row->count ? row->fields[column] : (Field){"", 0, false};
}

// With the spaces that lie inside its quotes.
Field csv_field_untrimmed(Field field);

// With one quote for each doubled one, and "\n" for any line ending.
const char *csv_field_text(Field field);

// In quotes and cut short, for a message.
const char *csv_field_quote(Field field);

#endif
