#include "io/csv/rows.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/object.h"

enum { MOST_COLUMNS = 1 << 22, MOST_FIELD_BYTES = 1 << 30, QUOTED_BYTES = 40 };

typedef struct FieldList {
  Field *fields;
  int capacity;
} FieldList;

static void free_fields(void *list) { free(((FieldList *)list)->fields); }

Scanner csv_scanner(const char *path, Text text) {
  FieldList *list = pool_allocate(1, sizeof *list);
  pool_defer(free_fields, list);
  return (Scanner){.path = path, .at = text.start, .end = text.end, .line = 1, .separator = ',', .list = list};
}

static bool ends_line(char c) { return c == '\n' || c == '\r' || c == 0; }
static bool is_blank(char c) { return c == ' ' || c == '\t'; }
static bool is_no_break_space(const char *at) { return at[0] == '\xC2' && at[1] == '\xA0'; }

// Python's csv module writes CR CR LF on Windows.
static const char *after_line_ending(const char *at) {
  if (at[0] == '\r' && at[1] == '\r' && at[2] == '\n') {
    return at + 3;
  }
  return at + (at[0] == '\r' && at[1] == '\n' ? 2 : at[0] != 0);
}

void csv_skip_line(Scanner *scanner) {
  scanner->at = after_line_ending(scanner->at + strcspn(scanner->at, "\r\n"));
  scanner->line++;
}

static const char *skip_blanks(const char *at, char separator) {
  while (*at == ' ' || (*at == '\t' && separator != '\t')) {
    at++;
  }
  return at;
}

static const char *find_field_end(const char *at, char separator) {
  if (separator == ' ') {
    return at + strcspn(at, " \t\r\n");
  }
  while (*at != separator && ((unsigned char)*at > '\r' || !ends_line(*at))) {
    at++;
  }
  return at;
}

static inline Field trimmed(const char *start, const char *end, bool is_quoted) {
  while (start < end && (is_blank(*start) || is_no_break_space(start))) {
    start += is_blank(*start) ? 1 : 2;
  }
  while (start < end && (is_blank(end[-1]) || (end - start > 1 && is_no_break_space(end - 2)))) {
    end -= is_blank(end[-1]) ? 1 : 2;
  }
  return (Field){start, end - start < MOST_FIELD_BYTES ? end - start : MOST_FIELD_BYTES, is_quoted};
}

static Field scan_quoted(Scanner *scanner, const char **problem) {
  const char *opening = scanner->at, *at = opening + 1;
  int64_t first_line = scanner->line;
  while (*at && (at[0] != '"' || at[1] == '"')) {
    scanner->line += ends_line(*at);
    at = ends_line(*at) ? after_line_ending(at) : at + (*at == '"' ? 2 : 1);
  }
  const char *next = *at ? skip_blanks(at + 1, scanner->separator) : at;
  if (*at && (*next == scanner->separator || ends_line(*next) || (scanner->separator == ' ' && next > at + 1))) {
    scanner->at = scanner->separator == ' ' ? at + 1 : next;
    return trimmed(opening + 1, at, true);
  }
  if (!*at || scanner->line > first_line) {
    *problem = "opens a quote that is not closed; close it, or write it as \"\" inside quotes";
  }
  // Text that merely starts with a quotation, such as `"Best" run`.
  scanner->at = find_field_end(next, scanner->separator);
  return trimmed(opening, scanner->at, false);
}

static void scan_fields(Scanner *scanner, Row *row) {
  FieldList *list = scanner->list;
  const char separator = scanner->separator;
  int count = 0;
  row->extent = 0;
  row->start = scanner->at;
  row->line = scanner->line;
  for (;;) {
    if (count == list->capacity) {
      list->fields = checked_realloc(list->fields, 2 * count + 16, sizeof *list->fields);
      list->capacity = 2 * count + 16;
    }
    const char *start = scanner->at = skip_blanks(scanner->at, separator);
    if (separator == ' ' && count > 0 && ends_line(*start)) {
      break;
    }
    Field *field = &list->fields[count++];
    if (*start == '"') {
      *field = scan_quoted(scanner, &row->problem);
    } else {
      scanner->at = find_field_end(start, separator);
      *field = trimmed(start, scanner->at, false);
    }
    row->extent = field->length > 0 ? count : row->extent;
    row->problem = count > MOST_COLUMNS ? "is past the limit of 4194304 columns" : row->problem;
    row->problem = field->length == MOST_FIELD_BYTES ? "is past the limit of 1 GiB for a field" : row->problem;
    if (row->problem || ends_line(*scanner->at)) {
      break;
    }
    scanner->at++;
  }
  row->fields = list->fields;
  row->count = count;
  scanner->at = after_line_ending(scanner->at);
  scanner->line++;
}

// Where spaces separate the fields, a comment has as many as it has words.
static bool has_table_width(Scanner scanner) {
  Row row = {0};
  scan_fields(&scanner, &row);
  return scanner.separator == ' ' ? row.count == scanner.width : row.count >= scanner.width;
}

// A row may well start with "#1" or "#N/A", so a comment needs the space.
static bool is_comment(const Scanner *scanner, const char *start) {
  if (scanner->comment) {
    return *start == scanner->comment;
  }
  bool has_mark = start[0] == '#' && (start[1] == ' ' || ends_line(start[1]));
  return has_mark && !(scanner->has_hash_rows && has_table_width(*scanner));
}

// A table of one column writes a missing value as "".
static bool is_row_of_missing_values(const Scanner *scanner, const Row *row) {
  return row->count == 1 ? row->fields[0].is_quoted && scanner->width <= 1
                         : scanner->width > 0 && row->count >= scanner->width;
}

bool csv_try_row(Scanner *scanner, Row *row) {
  *row = (Row){0};
  while (scanner->at < scanner->end) {
    const char *start = skip_blanks(scanner->at, '\t');
    if (is_comment(scanner, start)) {
      row->comment = start[1] == ' ' ? start + 2 : NULL;
      csv_skip_line(scanner);
      continue;
    }
    scan_fields(scanner, row);
    if (row->extent > 0 || row->problem || is_row_of_missing_values(scanner, row)) {
      return true;
    }
    row->follows_gap = true;
  }
  return false;
}

bool csv_next_row(Scanner *scanner, Row *row) {
  bool is_there = csv_try_row(scanner, row);
  REQUIRE(!row->problem, "%s, line %" PRId64 ", column %d: %s %s", scanner->path, row->line, row->count,
          csv_field_quote(row->fields[row->count - 1]), row->problem);
  return is_there;
}

void csv_keep_row(Row *row) {
  size_t bytes = row->count * sizeof *row->fields;
  row->fields = memcpy(pool_allocate(bytes, 1), row->fields, bytes);
}

Field csv_field_untrimmed(Field field) {
  if (!field.is_quoted) {
    return field;
  }
  const char *start = field.start, *end = strchr(field.start + field.length, '"');
  while (start[-1] != '"') {
    start--;
  }
  return (Field){start, end - start, true};
}

const char *csv_field_text(Field field) {
  char *text = pool_allocate((size_t)field.length + 1, 1), *to = text;
  for (const char *at = field.start; at < field.start + field.length;) {
    *to++ = ends_line(*at) ? '\n' : *at;
    at = ends_line(*at) ? after_line_ending(at) : at + (field.is_quoted && *at == '"' ? 2 : 1);
  }
  return text;
}

const char *csv_field_quote(Field field) {
  uint32_t length = 0;
  // It stops between characters, not within one.
  while (length < field.length && !ends_line(field.start[length]) &&
         (length < QUOTED_BYTES || (field.start[length] & 0xC0) == 0x80)) {
    length++;
  }
  return pool_format("\"%.*s%s\"", (int)length, field.start, length < field.length ? "..." : "");
}
