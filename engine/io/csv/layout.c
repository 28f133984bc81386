#include "io/csv/layout.h"

#include <inttypes.h>
#include <string.h>

#include "core/object.h"
#include "io/csv/number.h"

// Very long rows are no titles, so fewer of them will do.
enum { SAMPLED_ROWS = 200, FEWEST_SAMPLED_ROWS = 16, SAMPLED_BYTES = 1 << 17 };
enum { FIRST_YEAR = 1800, LAST_YEAR = 2200 };

// The rarer a separator is within values, the earlier it comes: it wins a tie.
static const char SEPARATORS[] = "\t;|, ";

typedef struct RowSummary {
  Scanner start;
  Row row; // Without its fields.
  int numbers;
  int texts;
} RowSummary;

typedef struct Preview {
  RowSummary rows[SAMPLED_ROWS];
  int count;
} Preview;

static RowSummary summarize(Scanner start, const Row *row) {
  RowSummary summary = {.start = start, .row = *row};
  summary.row.fields = NULL;
  for (int column = 0; column < row->extent; column++) {
    bool is_number = csv_is_number(row->fields[column]);
    summary.numbers += is_number;
    summary.texts += !is_number && !csv_is_missing(row->fields[column]);
  }
  return summary;
}

static bool has_values(const RowSummary *summary) { return summary->numbers > 0 || summary->texts == 0; }

static void read_preview(Preview *preview, Scanner scanner) {
  Row row = {0};
  preview->count = 0;
  for (Scanner start = scanner; preview->count < SAMPLED_ROWS && !row.problem && csv_try_row(&scanner, &row);
       start = scanner) {
    RowSummary summary = summarize(start, &row);
    // Above text, a lone "" is an empty row and not a missing value.
    if (!has_values(&summary) && preview->count > 0 && preview->rows[preview->count - 1].row.extent == 0) {
      preview->count--;
      summary.row.follows_gap = true;
    }
    preview->rows[preview->count++] = summary;
    if (preview->count >= FEWEST_SAMPLED_ROWS && scanner.at - preview->rows[0].start.at > SAMPLED_BYTES) {
      break;
    }
  }
}

// Whether each row with values is one number if it is not split at all, as "1,5" is.
static bool could_be_one_column(const Preview *preview) {
  for (int i = 0; i < preview->count; i++) {
    Scanner whole = preview->rows[i].start;
    whole.separator = '\n';
    Row row;
    if (preview->rows[i].texts == 0 && csv_try_row(&whole, &row) && !csv_is_number(row.fields[0]) &&
        !csv_is_missing(row.fields[0])) {
      return false;
    }
  }
  return true;
}

// How well a separator brings out numbers. It is 0 for one that only splits the title of a single column.
static int score(const Preview *preview) {
  int pure = 0, mixed = 0, unsplit = 0;
  for (int i = 0; i < preview->count; i++) {
    const RowSummary *summary = &preview->rows[i];
    if (summary->numbers > 0) {
      *(summary->row.count == 1 ? &unsplit : summary->texts == 0 ? &pure : &mixed) += 1;
    }
  }
  return pure > 0 || mixed > unsplit ? 2 * pure + mixed : 0;
}

static char find_separator(Preview *preview, Scanner scanner, char decimal) {
  char best = 0, without_numbers = 0;
  int best_score = 0;
  for (const char *separator = SEPARATORS; *separator; separator++) {
    scanner.separator = *separator;
    read_preview(preview, scanner);
    int points = score(preview);
    if (points > best_score && !(*separator == ',' && decimal == ',' && could_be_one_column(preview))) {
      best = *separator;
      best_score = points;
    }
    if (!without_numbers && *separator != ' ' && *separator != decimal && preview->count > 0 &&
        preview->rows[preview->count - 1].row.count > 1) {
      without_numbers = *separator;
    }
  }
  return best ? best : without_numbers ? without_numbers : decimal == ',' ? ';' : ',';
}

// Excel's first line, `sep=;`. Returns 0 if it is not there.
static char read_separator_line(Scanner *scanner) {
  const char *at = scanner->at + (*scanner->at == '"');
  if ((strncmp(at, "sep=", 4) != 0 && strncmp(at, "SEP=", 4) != 0) || at[4] <= 0 || strchr("\r\n\"", at[4])) {
    return 0;
  }
  csv_skip_line(scanner);
  return at[4];
}

// The extent that most rows with values have. Later rows win a tie, since titles come first.
static int usual_extent(const Preview *preview) {
  int extent = preview->rows[preview->count - 1].row.extent, most_votes = 1;
  for (int i = 0; i < preview->count; i++) {
    int votes = 0;
    for (int j = 0; j < preview->count; j++) {
      votes += has_values(&preview->rows[j]) && preview->rows[j].row.extent == preview->rows[i].row.extent;
    }
    if (votes >= most_votes) {
      most_votes = votes;
      extent = preview->rows[i].row.extent;
    }
  }
  return extent;
}

// Whether a row of text and numbers, such as "Sales, 2024", lies above a whole header, and that above numbers alone.
static bool is_title_with_number(const Preview *preview, int i, int extent) {
  const RowSummary *rows = &preview->rows[i];
  return i + 2 < preview->count && rows[0].texts > 0 && rows[1].texts == extent && rows[1].numbers == 0 &&
         rows[2].texts == 0;
}

// The row of the preview that holds only names and is as wide as the data below it, or -1.
static int find_names(const Preview *preview, int extent) {
  int found = -1;
  for (int i = 0; i < preview->count; i++) {
    const Row *row = &preview->rows[i].row;
    if (has_values(&preview->rows[i])) {
      if (found >= 0 || (row->extent == extent && !is_title_with_number(preview, i, extent))) {
        break;
      }
    } else if (row->extent >= extent &&
               (found < 0 || row->follows_gap || (row->extent == extent && preview->rows[found].row.extent > extent))) {
      found = i;
    }
  }
  return found;
}

// The row of the preview that is the header, or else the first with values.
static int skip_title(const Preview *preview, int extent, const ddp_csv_request *options) {
  int first = find_names(preview, extent);
  if (first >= 0) {
    return first;
  }
  for (first = 0; first < preview->count - 1 && !has_values(&preview->rows[first]);) {
    first++;
  }
  const RowSummary *top = &preview->rows[first];
  if (first == 0 || top->row.follows_gap || options->header == DDP_CSV_HEADER_ABSENT) {
    return first;
  }
  // A short line just above the table is its title only if it cannot be a header that lacks a name.
  const RowSummary *above = top - 1;
  if (above->row.extent > 1 || (extent <= 2 && options->header == DDP_CSV_HEADER_UNKNOWN) ||
      (options->header == DDP_CSV_HEADER_PRESENT && top->texts == 0)) {
    bool may_be_whole = above->row.extent == 1 && could_be_one_column(preview);
    fail("%s, line %" PRId64 " has %d field%s, but line %" PRId64 " has %d; if the first is a title, give skip_rows = "
         "%" PRId64 "%s",
         top->start.path, above->row.line, above->row.extent, above->row.extent == 1 ? "" : "s", top->row.line,
         top->row.extent, top->row.line - 1,
         may_be_whole ? "; if there is one column, give separator = \";\"" : "; if it is a header, name each column");
  }
  return first;
}

// Whether the fields from `first` on are plain whole numbers that count up, and from where.
static bool counts_up(const Row *row, int first, int64_t *start) {
  for (int column = first; column < row->extent; column++) {
    Field field = row->fields[column];
    Number number;
    int64_t integer = 0;
    if (strspn(field.start, "0123456789") < field.length || !csv_parse_number(field, '.', &number) ||
        !csv_number_integer(&number, &integer) || (column > first && integer - (column - first) != *start)) {
      return false;
    }
    *start = column == first ? integer : *start;
  }
  return row->extent > 1;
}

static bool is_year(int64_t number) { return number >= FIRST_YEAR && number <= LAST_YEAR; }

static bool is_header(const RowSummary *top, const Row *row) {
  if (!has_values(top)) {
    return true;
  }
  // pandas numbers the columns that have no names from 0, and tables often have a column for each year.
  int first = row->fields[0].length == 0;
  int64_t start = 0;
  bool could_name = counts_up(row, first, &start) && (start == 0 || is_year(start));
  if (could_name && first == 1 && start == 0 && row->extent > 2) {
    return true;
  }
  if (top->texts == 0 && !could_name) {
    return false;
  }
  int column = 0;
  while (column < row->extent - 1 &&
         (csv_is_missing(row->fields[column]) || (top->texts > 0 && csv_is_number(row->fields[column])))) {
    column++;
  }
  fail("%s, line %" PRId64 ", column %d: the row with %s could be a header or data, as %s; give header = true or "
       "header = false, or skip_rows = %" PRId64 " if it is a title",
       top->start.path, row->line, column + 1, csv_field_quote(row->fields[column]),
       top->texts > 0 ? "it holds both text and numbers" : "its numbers count up", row->line);
}

static const char **names_in(const Row *row, int width) {
  const char **names = pool_allocate(width, sizeof *names);
  for (int column = 0; column < width; column++) {
    names[column] = csv_field_text(row->fields[column]);
  }
  return names;
}

// numpy.savetxt writes its header as a comment.
static const char **names_in_comment(const RowSummary *top, int width) {
  Scanner scanner = top->start;
  Row row;
  int64_t start = 0;
  if (csv_try_row(&scanner, &row) && counts_up(&row, 0, &start) && is_year(start)) {
    return NULL;
  }
  scanner.at = top->row.comment;
  if (!scanner.at || top->texts > 0 || width < 2 || !csv_try_row(&scanner, &row) || row.problem ||
      row.extent != width || summarize(scanner, &row).texts != width) {
    return NULL;
  }
  return names_in(&row, width);
}

Layout csv_find_layout(Text text, const ddp_csv_request *options) {
  Preview *preview = pool_allocate(1, sizeof *preview);
  Scanner scanner = csv_scanner(options->path, text);
  char declared = read_separator_line(&scanner);
  while (scanner.line <= options->skip_rows && *scanner.at) {
    csv_skip_line(&scanner);
  }
  scanner.separator = options->separator ? options->separator
                      : declared         ? declared
                                         : find_separator(preview, scanner, options->decimal);
  read_preview(preview, scanner);
  REQUIRE(preview->count > 0, "%s has no rows%s", options->path, options->skip_rows > 0 ? " after skip_rows" : "");
  Row row;
  Scanner last = preview->rows[preview->count - 1].start;
  csv_next_row(&last, &row); // If a problem ended the preview, this reports it.

  int first = options->skip_rows >= 0 ? 0 : skip_title(preview, usual_extent(preview), options);
  if (options->skip_rows < 0 && options->header == DDP_CSV_HEADER_ABSENT) {
    // Text that is followed by a gap is a title. Any other is data, for the caller said so.
    first +=
        first + 1 < preview->count && !has_values(&preview->rows[first]) && preview->rows[first + 1].row.follows_gap;
  }
  const RowSummary *top = &preview->rows[first];
  Layout layout = {.data = top->start, .width = 1, .first_line = top->row.line};
  // Fields that are empty at the end of every row come from trailing separators.
  for (int i = first; i < preview->count; i++) {
    int extent = preview->rows[i].row.extent < top->row.count ? preview->rows[i].row.extent : top->row.count;
    layout.width = extent > layout.width ? extent : layout.width;
  }

  Scanner below = top->start;
  layout.names = options->header == DDP_CSV_HEADER_ABSENT ? NULL : names_in_comment(top, layout.width);
  csv_next_row(&below, &row);
  if (options->header == DDP_CSV_HEADER_UNKNOWN ? !layout.names && is_header(top, &row)
                                                : !layout.names && options->header == DDP_CSV_HEADER_PRESENT) {
    layout.names = names_in(&row, layout.width);
    layout.data = below;
  }
  return layout;
}
