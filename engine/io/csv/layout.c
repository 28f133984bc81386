#include "io/csv/layout.h"

#include <inttypes.h>
#include <string.h>

#include "core/object.h"
#include "io/csv/header.h"
#include "io/csv/separator.h"
#include "io/csv/title.h"

// Fields that are empty at the end of every row come from trailing separators.
static int find_width(const RowSummary *top) {
  int width = top->row.extent > 1 ? top->row.extent : 1;
  Scanner scanner = top->start;
  for (Row row; width < top->row.count && csv_try_row(&scanner, &row);) {
    width = row.extent > width ? row.extent : width;
  }
  return width < top->row.count ? width : top->row.count;
}

static const char **names_in(const Row *row, int width) {
  const char **names = pool_allocate(width, sizeof *names);
  for (int column = 0; column < width; column++) {
    names[column] = csv_field_text(row->fields[column]);
  }
  return names;
}

static bool starts_with_numbers(const Preview *preview, int first) {
  bool has_number = false, has_text = false;
  for (int i = first; i < preview->count; i++) {
    has_number |= preview->rows[i].starts_with_number;
    has_text |= preview->rows[i].starts_with_text;
  }
  return has_number && !has_text;
}

// Sets the names, and where the data starts.
static void read_header(Layout *layout, const Preview *preview, int first, ddp_csv_header header) {
  const RowSummary *top = &preview->rows[first];
  Scanner at_top = top->start;
  at_top.at = top->row.start;
  at_top.line = top->row.line;
  layout->data = at_top;
  Row names;
  bool may_be_commented = header == DDP_CSV_HEADER_UNKNOWN ? top->texts == 0 : header == DDP_CSV_HEADER_PRESENT;
  if (may_be_commented && csv_header_in_comment(preview, first, layout->width, &names)) {
    layout->names = names_in(&names, layout->width);
  } else if (header == DDP_CSV_HEADER_UNKNOWN ? csv_is_header(preview, first) : header == DDP_CSV_HEADER_PRESENT) {
    csv_next_row(&layout->data, &names);
    layout->names = names_in(&names, layout->width);
    first++;
  } else if (first == 0 && (!top->row.comment || !starts_with_numbers(preview, first))) {
    // What the preview passed over may be rows: of missing values, or of text that starts with "# ".
    layout->data = top->start;
  }
  // With one column, or spaces as separators, a comment may have the table's width by chance.
  bool splits_words = layout->width == 1 || layout->data.separator == ' ';
  layout->data.has_hash_rows = !(splits_words && starts_with_numbers(preview, first));
  layout->data.width = layout->width;
}

// Before the separators and empty lines at the end, with which spreadsheets pad a table.
static const char *find_values_end(const Scanner *data) {
  const char blanks[] = {data->separator, ' ', '\t', '\r', '\n', 0}, *end = data->end;
  while (end > data->at) {
    if (strchr(blanks, end[-1])) {
      end--;
    } else if (data->width > 1 && end - data->at > 2 && memcmp(end - 2, "\"\"", 2) == 0 && strchr(blanks, end[-3])) {
      end -= 2;
    } else {
      break;
    }
  }
  return end;
}

// Passes over up to `most` rows that hold anything, and returns how many there were.
static int64_t skip_filled_rows(Scanner *scanner, int64_t most) {
  int64_t count = 0;
  for (Row row; count < most && csv_next_row(scanner, &row);) {
    count += row.extent > 0 || row.count == 1;
  }
  return count;
}

static const char *find_footer(const Scanner *data, int64_t footer_rows) {
  Scanner scanner = *data;
  int64_t kept = skip_filled_rows(&scanner, INT64_MAX) - footer_rows;
  REQUIRE(kept >= 0, "%s has fewer rows than skip_footer = %" PRId64, data->path, footer_rows);
  scanner = *data;
  skip_filled_rows(&scanner, kept);
  return scanner.at;
}

Layout csv_find_layout(Text text, const ddp_csv_request *options) {
  Preview *preview = pool_allocate(1, sizeof *preview);
  Scanner scanner = csv_scanner(options->path, text);
  scanner.comment = options->comment;
  char declared = csv_read_separator_line(&scanner);
  while (scanner.line <= options->skip_rows && *scanner.at) {
    csv_skip_line(&scanner);
  }
  scanner.separator = options->separator ? options->separator
                      : declared         ? declared
                                         : csv_find_separator(preview, scanner, options->decimal);
  csv_read_preview(preview, scanner);
  REQUIRE(preview->count > 0, "%s has no rows%s", options->path, options->skip_rows > 0 ? " after skip_rows" : "");
  Row row;
  Scanner last = preview->rows[preview->count - 1].start;
  csv_next_row(&last, &row); // If a problem ended the preview, this reports it.

  int first = options->skip_rows >= 0 ? 0 : csv_skip_title(preview, options->header);
  Layout layout = {.width = find_width(&preview->rows[first]), .first_line = preview->rows[first].row.line};
  read_header(&layout, preview, first, options->header);
  if (options->skip_footer > 0) {
    layout.data.end = find_footer(&layout.data, options->skip_footer);
  }
  layout.values_end = find_values_end(&layout.data);
  if (options->missing != DDP_CSV_MISSING_FILLED) {
    layout.data.end = layout.values_end;
  }
  return layout;
}
