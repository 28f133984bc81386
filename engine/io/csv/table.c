#include "io/csv/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "io/csv/cells.h"

// With fewer, a row is too often the sum of those above it by chance.
enum { LEAST_SUMMED_ROWS = 3, LEAST_SUMMED_COLUMNS = 2 };

static const double SUM_TOLERANCE = 1e-6;

static int64_t count_rows(Scanner scanner) {
  int64_t count = 0;
  for (Row row; csv_next_row(&scanner, &row);) {
    count++;
  }
  return count;
}

// A row takes a line ending, and at least a byte for each column.
static int64_t most_rows(const Layout *layout, const char *end) {
  const char *at = layout->data.at;
  int64_t bytes = end - at, endings = 0;
#pragma omp simd reduction(+ : endings)
  for (int64_t i = 0; i < bytes; i++) {
    endings += (at[i] == '\n') | ((at[i] == '\r') & (at[i + 1] != '\n'));
  }
  return 1 + (endings < bytes / layout->width ? endings : bytes / layout->width);
}

static void require_width(const Layout *layout, const Row *row, const Scanner *rest) {
  if (row->count >= layout->width && row->extent <= layout->width) {
    return;
  }
  int count = row->count < layout->width ? row->count : row->extent;
  const char *value = csv_field_quote(row->fields[count - 1]);
  fail("%s, line %" PRId64 " has %d field%s and ends with %s, but line %" PRId64 " has %d; %s", rest->path, row->line,
       count, count == 1 ? "" : "s", value, layout->first_line, layout->width,
       count < layout->width && csv_is_at_end(*rest)
           ? "the file may be cut short; if that line is a note, give skip_footer = 1"
           : "correct the file, or give separator, decimal, skip_rows or skip_footer");
}

static bool labels_a_total(Field field) {
  static const char *const LABELS[] = {"total",  "totals", "grand total", "subtotal", "sum", "summe",
                                       "gesamt", "totaal", "totale",      "average",  "mean"};
  for (size_t i = 0; i < sizeof LABELS / sizeof *LABELS; i++) {
    size_t length = 0;
    while (length < field.length && LABELS[i][length] && (field.start[length] | 0x20) == LABELS[i][length]) {
      length++;
    }
    if (!LABELS[i][length] && (length == field.length || field.start[length] == ':')) {
      return true;
    }
  }
  return false;
}

static const char TOTALS_ADVICE[] = "give skip_footer = 1 to leave it out, or skip_footer = 0 to read it as data";

static void refuse_labelled_totals(const Layout *layout, const Row *row) {
  for (int column = 0; column < row->extent; column++) {
    REQUIRE(!labels_a_total(row->fields[column]), "%s: %s marks the last row as one of totals; %s",
            csv_place(layout, row, column), csv_field_quote(row->fields[column]), TOTALS_ADVICE);
  }
}

static void refuse_sums(const Cells *cells, const Row *row, const double *sums) {
  int matches = 0;
  int64_t column = 0;
  for (int i = cells->columns.count - 1; i >= 0; i--) {
    double value = cells->values[i];
    if (!isnan(value) && !(isfinite(value) && fabs(value - sums[i]) <= SUM_TOLERANCE * fabs(value))) {
      return;
    }
    // A sum that fits 0s and 1s proves nothing.
    if (fabs(value) > 1) {
      matches++;
      column = cells->columns.at[i];
    }
  }
  REQUIRE(matches < LEAST_SUMMED_COLUMNS, "%s: %s and the rest of the last row are the totals of the rows above; %s",
          csv_place(cells->layout, row, column), csv_field_quote(row->fields[column]), TOTALS_ADVICE);
}

// `footer_rows` is negative if a row of totals is to be looked for. Returns how many rows were kept.
static int64_t read_rows(Cells *cells, int64_t footer_rows, Tensor *table) {
  const Layout *layout = cells->layout;
  Scanner scanner = layout->data;
  int64_t wanted = footer_rows > 0 ? count_rows(scanner) - footer_rows : INT64_MAX, kept = 0;
  REQUIRE(wanted >= 0, "%s has fewer rows than skip_footer = %" PRId64, scanner.path, footer_rows);
  int64_t row_bytes = cells->columns.count * dtype_size(table->dtype);
  double *sums = pool_allocate(cells->columns.count, sizeof *sums);
  Row row;
  for (int64_t index = 0; index < wanted && csv_next_row(&scanner, &row); index++) {
    bool may_be_totals = footer_rows < 0 && index > 0 && csv_is_at_end(scanner);
    if (may_be_totals) {
      refuse_labelled_totals(layout, &row);
    }
    require_width(layout, &row, &scanner);
    kept += csv_convert_row(cells, &row, &scanner, (char *)table->data + kept * row_bytes);
    if (may_be_totals && index >= LEAST_SUMMED_ROWS) {
      refuse_sums(cells, &row, sums);
    }
    for (int i = 0; i < cells->columns.count; i++) {
      sums[i] += isnan(cells->values[i]) ? 0 : cells->values[i];
    }
  }
  return kept;
}

static Tensor *first_rows(Tensor *table, int64_t count) {
  Ints shape = INTS(count, table->shape[1]);
  if (count >= table->shape[0] - table->shape[0] / 8) {
    return tensor_over(table->storage, 0, shape, table->dtype);
  }
  Tensor *smaller = tensor_empty(shape, table->dtype, DEVICE_CPU);
  memcpy(smaller->data, table->data, smaller->numel * dtype_size(table->dtype));
  return smaller;
}

ddp_csv_table csv_read(const ddp_csv_request *request) {
  Text text = text_read(request->path, request->encoding);
  Layout layout = csv_find_layout(text, request);
  Cells cells = {
      .layout = &layout,
      .columns = csv_choose_columns(&layout, request->columns, request->column_count),
      .dtype = dtype_parse(request->dtype),
      .missing = request->missing,
      .filling = request->filling,
      .decimal = request->decimal,
      .decimal_reason = "the option decimal",
  };
  cells.values = pool_allocate(cells.columns.count, sizeof *cells.values);
  Tensor *table =
      tensor_empty(INTS(most_rows(&layout, text.end), cells.columns.count), csv_stored_dtype(cells.dtype), DEVICE_CPU);
  table = first_rows(table, read_rows(&cells, request->skip_footer, table));
  return (ddp_csv_table){table, csv_column_names(&layout, cells.columns)};
}
