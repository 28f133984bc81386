// The first rows of a CSV file, from which its separator, title and header are found.
#ifndef DDP_IO_CSV_PREVIEW_H
#define DDP_IO_CSV_PREVIEW_H

#include "io/csv/rows.h"

enum { PREVIEW_ROWS = 200 };

typedef struct RowSummary {
  Scanner start; // Just after the row above.
  Row row;       // Without its fields.
  int numbers, texts;
  bool starts_with_number, starts_with_text;
} RowSummary;

typedef struct Preview {
  RowSummary rows[PREVIEW_ROWS];
  int count;
} Preview;

// It ends early at a row that has a problem.
void csv_read_preview(Preview *preview, Scanner scanner);

RowSummary csv_summarize(Scanner start, const Row *row);

// Whether it has text and no number, as a title or a header has.
static inline bool csv_is_text_row(const RowSummary *summary) { return summary->numbers == 0 && summary->texts > 0; }

// Whether each row without text is one number if it is not split at all, as "1,5" is.
bool csv_could_be_one_column(const Preview *preview);

#endif
