#include "io/csv/preview.h"

#include "io/csv/number.h"

// Very long rows are no titles, so fewer of them will do.
enum { FEWEST_ROWS = 16, MOST_BYTES = 1 << 17 };

RowSummary csv_summarize(Scanner start, const Row *row) {
  RowSummary summary = {.start = start, .row = *row};
  summary.row.fields = NULL;
  for (int column = 0; column < row->extent; column++) {
    bool is_number = csv_is_number(row->fields[column]), is_text = !is_number && !csv_is_missing(row->fields[column]);
    summary.numbers += is_number;
    summary.texts += is_text;
    summary.starts_with_number |= column == 0 && is_number;
    summary.starts_with_text |= column == 0 && is_text;
  }
  return summary;
}

void csv_read_preview(Preview *preview, Scanner scanner) {
  Row row = {0};
  preview->count = 0;
  for (Scanner start = scanner; preview->count < PREVIEW_ROWS && !row.problem && csv_try_row(&scanner, &row);
       start = scanner) {
    RowSummary summary = csv_summarize(start, &row);
    // Above text, a lone "" may be the empty row that ends a title.
    if (csv_is_text_row(&summary) && preview->count > 0 && preview->rows[preview->count - 1].row.extent == 0) {
      summary.start = preview->rows[--preview->count].start;
      summary.row.follows_gap = true;
    }
    preview->rows[preview->count++] = summary;
    if (preview->count >= FEWEST_ROWS && scanner.at - preview->rows[0].start.at > MOST_BYTES) {
      break;
    }
  }
}

bool csv_could_be_one_column(const Preview *preview) {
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
