#include "io/csv/title.h"

#include <inttypes.h>

#include "core/error.h"

// The extent that most rows with numbers have, or most rows if none has a number. Later rows win a tie, since titles
// come first.
static int usual_extent(const Preview *preview) {
  bool has_numbers = false;
  for (int i = 0; i < preview->count; i++) {
    has_numbers |= preview->rows[i].numbers > 0;
  }
  int extent = 0, most_votes = 1;
  for (int i = 0; i < preview->count; i++) {
    int votes = 0;
    for (int j = 0; j < preview->count; j++) {
      votes +=
          (preview->rows[j].numbers > 0) == has_numbers && preview->rows[j].row.extent == preview->rows[i].row.extent;
    }
    if (votes >= most_votes) {
      most_votes = votes;
      extent = preview->rows[i].row.extent;
    }
  }
  return extent;
}

// An empty line says nothing in a file that has one after every row.
static bool has_gap_between(const Preview *preview, int upper, int lower) {
  bool has_gap = false;
  for (int i = upper + 1; i <= lower; i++) {
    has_gap |= preview->rows[i].row.follows_gap;
  }
  return has_gap && !(lower + 1 < preview->count && preview->rows[lower + 1].row.follows_gap &&
                      preview->rows[upper].row.extent == preview->rows[lower].row.extent);
}

// Whether all rows above `header`, a row of text, can be its title.
static bool is_title_above(const Preview *preview, int header, int extent) {
  const RowSummary *names = &preview->rows[header], *below = header + 1 < preview->count ? names + 1 : NULL;
  bool heads_numbers = below && below->numbers > 0;
  int full_lines = 0;
  for (int i = 0; i < header; i++) {
    const RowSummary *line = &preview->rows[i];
    bool has_gap = has_gap_between(preview, i, header), is_title = false;
    if (line->numbers > 0 && line->texts == 0) {
      return false;
    }
    if (line->row.count < extent) {
      is_title = true;
    } else if (line->row.extent > names->row.count) {
      is_title = has_gap || heads_numbers;
    } else if (line->row.extent < extent) {
      // A spreadsheet pads its title with separators.
      is_title = has_gap || (heads_numbers && line->numbers == 0);
    } else {
      // One line, such as "Sales, 2024", may have the table's width by chance.
      is_title = ++full_lines == 1 && heads_numbers && names->texts == names->row.extent &&
                 (has_gap || (line->numbers > 0 && below->texts == 0));
    }
    if (!is_title) {
      return false;
    }
  }
  return true;
}

// The lowest row of text that can be the header, or -1.
static int find_text_header(const Preview *preview, int extent) {
  for (int i = preview->count - 1; i >= 0; i--) {
    const RowSummary *summary = &preview->rows[i];
    if (csv_is_text_row(summary) && summary->row.extent >= extent && is_title_above(preview, i, extent)) {
      return i;
    }
  }
  return -1;
}

// Where text goes on below an empty line, the line above may be a title as well as the header.
static void refuse_detached_header(const Preview *preview, int header) {
  const RowSummary *rows = &preview->rows[header];
  if (header + 2 < preview->count && rows[1].row.follows_gap && !rows[2].row.follows_gap && csv_is_text_row(&rows[1]) &&
      csv_is_text_row(&rows[2])) {
    fail("%s, line %" PRId64 " could be the header or a title, as an empty line follows it; give skip_rows = %" PRId64
         " if it is the header, or skip_rows = %" PRId64,
         rows->start.path, rows->row.line, rows->row.line - 1, rows[1].row.line - 1);
  }
}

// A short line just above the table is its title only if it cannot be a header that lacks a name.
static void refuse_short_header(const Preview *preview, int first, int extent, ddp_csv_header header) {
  const RowSummary *top = &preview->rows[first], *above = top - 1;
  if (above->row.extent == 1 && (header == DDP_CSV_HEADER_PRESENT ? top->texts > 0 : extent > 2)) {
    return;
  }
  int fields = top->row.extent > above->row.extent ? top->row.extent : top->row.count;
  bool may_be_whole = above->row.extent == 1 && csv_could_be_one_column(preview);
  fail("%s, line %" PRId64 " has %d field%s, but line %" PRId64 " has %d; if the first is a title, give skip_rows = "
       "%" PRId64 "%s",
       top->start.path, above->row.line, above->row.extent, above->row.extent == 1 ? "" : "s", top->row.line, fields,
       top->row.line - 1,
       may_be_whole ? "; if there is one column, give separator = \";\"" : "; if it is a header, name each column");
}

// For a table whose first row has numbers, or is known to be data.
static int skip_text_lines(const Preview *preview, int extent, ddp_csv_header header) {
  int top = 0;
  while (top < preview->count && csv_is_text_row(&preview->rows[top])) {
    top++;
  }
  bool rows_start_with_text = top == preview->count;
  for (int i = top; i < preview->count; i++) {
    rows_start_with_text |= preview->rows[i].starts_with_text;
  }
  for (int i = 0; i < top; i++) {
    const RowSummary *line = &preview->rows[i];
    bool has_gap = top < preview->count && has_gap_between(preview, i, top);
    bool is_padded = line->row.count >= extent && line->row.extent < extent;
    bool could_be_row =
        line->row.count >= extent && (rows_start_with_text || !line->starts_with_text || !(is_padded || has_gap));
    if (could_be_row && !(is_padded && has_gap)) {
      return i;
    }
    REQUIRE(!could_be_row || header == DDP_CSV_HEADER_PRESENT,
            "%s, line %" PRId64 " could be a title or a row that lacks values; give skip_rows = %" PRId64
            " if it is a row, or skip_rows = %" PRId64,
            line->start.path, line->row.line, line->row.line - 1, preview->rows[top].row.line - 1);
  }
  if (top > 0 && !preview->rows[top].row.follows_gap && header != DDP_CSV_HEADER_ABSENT) {
    refuse_short_header(preview, top, extent, header);
  }
  return top;
}

int csv_skip_title(const Preview *preview, ddp_csv_header header) {
  int extent = usual_extent(preview);
  int first = header == DDP_CSV_HEADER_ABSENT ? -1 : find_text_header(preview, extent);
  if (first < 0) {
    return skip_text_lines(preview, extent, header);
  }
  refuse_detached_header(preview, first);
  return first;
}
