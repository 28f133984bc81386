#include "io/csv/header.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/error.h"
#include "io/csv/number.h"

enum { FIRST_YEAR = 1800, LAST_YEAR = 2200 };

// How many times larger than all values numbers must be to count as names, such as wavelengths above absorptions.
static const double OUT_OF_RANGE = 10;

// The numbers in the first row.
typedef struct Numbering {
  int count;
  int64_t first;
  bool rises;     // They are bare digits, and each is larger than the one before.
  bool counts_up; // By one.
} Numbering;

// What the preview holds below the first row.
typedef struct Columns {
  int rows;
  bool has_values;
  bool has_number_below_text;
  bool repeats_text;          // A column holds its first row's text again.
  int fractions, bare_wholes; // These and the next two are of the columns that start with a number.
  bool writes_point_zero;     // Such a program writes no whole value without it.
  double largest;
} Columns;

static bool is_bare_whole(Field field) { return strspn(field.start, "-0123456789") >= field.length; }

static Numbering numbering_of(const Row *row) {
  Numbering numbering = {.rises = true, .counts_up = true};
  int64_t previous = -1;
  for (int column = 0; column < row->extent; column++) {
    Field field = row->fields[column];
    Number number;
    int64_t value = 0;
    if (!csv_is_number(field)) {
      continue;
    }
    numbering.rises &= is_bare_whole(field) && csv_parse_number(field, '.', &number) &&
                       csv_number_integer(&number, &value) && value > previous;
    numbering.counts_up &= numbering.rises && (numbering.count == 0 || value - 1 == previous);
    numbering.first = numbering.count++ == 0 ? value : numbering.first;
    previous = value;
  }
  return numbering;
}

static bool is_numbered_by_year(Numbering numbering) {
  return numbering.counts_up && numbering.first >= FIRST_YEAR && numbering.first <= LAST_YEAR;
}

// The decimal mark is not known yet, so the larger reading counts.
static void note_number(Columns *columns, Field field) {
  bool has_mark = false;
  for (const char *mark = ".,"; *mark; mark++) {
    Number number;
    if (csv_parse_number(field, *mark, &number) && number.kind == NUMBER_FINITE) {
      columns->largest = fmax(columns->largest, fabs(csv_number_real(&number)));
      has_mark |= number.has_mark;
    }
  }
  const char *end = field.start + field.length;
  columns->fractions += has_mark;
  columns->bare_wholes += is_bare_whole(field);
  columns->writes_point_zero |= field.length > 2 && end[-1] == '0' && strchr(".,", end[-2]);
}

static Columns compare_with_rows(const Row *top, Scanner scanner, int count) {
  Columns columns = {0};
  for (Row row; columns.rows < count && csv_try_row(&scanner, &row); columns.rows++) {
    for (int column = 0; column < row.extent && column < top->extent; column++) {
      Field field = row.fields[column], name = top->fields[column];
      columns.has_values |= !csv_is_missing(field);
      if (csv_is_number(field)) {
        if (csv_is_number(name)) {
          note_number(&columns, field);
        } else {
          columns.has_number_below_text |= !csv_is_missing(name);
        }
      } else if (!csv_is_missing(field)) {
        columns.repeats_text |= field.length == name.length && memcmp(field.start, name.start, name.length) == 0;
      }
    }
  }
  return columns;
}

_Noreturn static void refuse(const RowSummary *summary, const Row *row, const char *reason) {
  int column = 0;
  while (column < row->extent - 1 &&
         (csv_is_missing(row->fields[column]) || (summary->texts > 0 && csv_is_number(row->fields[column])))) {
    column++;
  }
  fail("%s, line %" PRId64 ", column %d: the row with %s could be a header or data, as %s; give header = true or "
       "header = false, or skip_rows = %" PRId64 " if it is a title",
       summary->start.path, row->line, column + 1, csv_field_quote(row->fields[column]), reason, row->line);
}

bool csv_is_header(const Preview *preview, int first) {
  const RowSummary *summary = &preview->rows[first];
  Scanner scanner = summary->start;
  scanner.at = summary->row.start;
  scanner.line = summary->row.line;
  Row top;
  csv_next_row(&scanner, &top);
  csv_keep_row(&top);
  // Below text, the preview may have passed over rows that start with "# ".
  scanner.has_hash_rows = summary->numbers == 0;
  scanner.width = top.extent;
  Columns below = compare_with_rows(&top, scanner, preview->count - first);
  if (summary->numbers == 0) {
    if (summary->texts > 0 && !below.has_number_below_text && (below.has_values || summary->row.comment)) {
      refuse(summary, &top, "there are no numbers below its text");
    }
    return summary->texts > 0;
  }

  // pandas numbers the columns that have no names from 0, and writes no name above its index.
  Numbering numbering = numbering_of(&top);
  bool counts_from_zero = numbering.counts_up && numbering.first == 0;
  bool is_above_fractions = below.fractions > 0 && below.bare_wholes == 0;
  bool has_index = top.fields[0].length == 0 && summary->texts == 0;
  if (counts_from_zero && (has_index ? numbering.count > 1 || is_above_fractions
                                     : is_above_fractions && (numbering.count > 2 || below.writes_point_zero))) {
    return true;
  }
  bool is_out_of_range =
      numbering.rises && is_above_fractions && (double)numbering.first > OUT_OF_RANGE * below.largest;
  if (is_out_of_range && numbering.count > 1 && below.rows > 1) {
    return true;
  }
  if (summary->texts > 0) {
    if (!below.repeats_text || below.has_number_below_text) {
      refuse(summary, &top, "it holds both text and numbers");
    }
  } else if ((counts_from_zero || is_numbered_by_year(numbering)) && below.rows > 0) {
    if (numbering.count > 1 || has_index) {
      refuse(summary, &top, "its numbers count up");
    } else if (is_above_fractions && top.extent == 1) {
      refuse(summary, &top, "it is the only whole number");
    }
  }
  return false;
}

bool csv_header_in_comment(const Preview *preview, int first, int width, Row *names) {
  const RowSummary *top = &preview->rows[first];
  Scanner scanner = top->start;
  if (!top->row.comment || top->numbers == 0 || width < 2 || !csv_try_row(&scanner, names)) {
    return false;
  }
  Numbering numbering = numbering_of(names);
  scanner.at = top->row.comment;
  return !(numbering.count > 1 && is_numbered_by_year(numbering)) && csv_try_row(&scanner, names) && !names->problem &&
         names->start == top->row.comment && names->extent == width && csv_summarize(scanner, names).texts == width;
}
