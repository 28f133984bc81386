#include "io/csv/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "io/csv/cells.h"

static const double SUM_TOLERANCE = 1e-6;

// A row takes a line ending, and at least a byte for each column.
static int64_t most_rows(const Layout *layout) {
  const char *at = layout->data.at;
  int64_t bytes = layout->data.end - at, endings = 0;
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
       *row->start == '#' ? "if the line is a comment, give comment = \"#\""
       : count < layout->width && rest->at >= layout->values_end
           ? "the file may be cut short; if that line is a note, give skip_footer = 1"
           : "correct the file, or give separator, decimal, skip_rows or skip_footer");
}

static bool labels_a_total(Field field) {
  static const char *const LABELS[] = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale"};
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

// A last row is one of totals only if it says so and also adds up.
static void refuse_totals(const Cells *cells, const Row *row, const double *sums) {
  bool has_sum = false;
  for (int i = 0; i < cells->columns.count; i++) {
    has_sum |= sums[i] != 0 && fabs(cells->values[i] - sums[i]) <= SUM_TOLERANCE * fabs(sums[i]);
  }
  for (int column = 0; has_sum && column < row->extent; column++) {
    REQUIRE(!labels_a_total(row->fields[column]),
            "%s: the last row says %s, and holds the sum of the rows above; give skip_footer = 1 to leave it out, or "
            "skip_footer = 0 to read it as data",
            csv_place(cells->layout, row, column), csv_field_quote(row->fields[column]));
  }
}

static void add_strings(const Row *row, Ints columns, StringList **strings) {
  size_t mark = pool_mark();
  for (int i = 0; i < columns.count; i++) {
    strings_add(strings[i], csv_field_text(csv_field_untrimmed(row->fields[columns.at[i]])));
  }
  pool_drain(mark);
}

// Returns how many rows were kept.
static int64_t read_rows(Cells *cells, Tensor *table, Ints string_columns, StringList **strings, bool checks_totals) {
  const Layout *layout = cells->layout;
  Scanner scanner = layout->data;
  int64_t row_bytes = cells->columns.count * dtype_size(table->dtype), kept = 0;
  double *sums = pool_allocate(cells->columns.count, sizeof *sums);
  char *destination = row_bytes > 0 ? table->data : NULL;
  for (Row row; csv_next_row(&scanner, &row);) {
    require_width(layout, &row, &scanner);
    bool is_kept = !destination || csv_convert_row(cells, &row, &scanner, destination + kept * row_bytes);
    if (checks_totals && kept > 1 && scanner.at >= layout->values_end) {
      refuse_totals(cells, &row, sums);
    }
    for (int i = 0; i < cells->columns.count; i++) {
      sums[i] += isnan(cells->values[i]) ? 0 : cells->values[i];
    }
    if (is_kept && string_columns.count > 0) {
      add_strings(&row, string_columns, strings);
    }
    kept += is_kept;
  }
  return kept;
}

static Tensor *first_rows(Tensor *table, int64_t count) {
  Ints shape = INTS(count, table->shape[1]);
  if (table->numel == 0 || count >= table->shape[0] - table->shape[0] / 8) {
    return tensor_over(table->storage, 0, shape, table->dtype);
  }
  Tensor *smaller = tensor_empty(shape, table->dtype, DEVICE_CPU);
  memcpy(smaller->data, table->data, smaller->numel * dtype_size(table->dtype));
  return smaller;
}

static void find_classes(Cells *cells, const ddp_csv_request *request, Ints label_columns, StringList **class_names) {
  const Layout *layout = cells->layout;
  for (int i = 0; i < label_columns.count; i++) {
    int64_t column = label_columns.at[i];
    REQUIRE(csv_index_of(label_columns, column) == i, "labels names column %" PRId64 " twice", column + 1);
    REQUIRE(csv_index_of(cells->columns, column) >= 0,
            "labels names column %" PRId64 " of %s, but columns leaves it out", column + 1, layout->data.path);
    const Classes *classes = csv_find_classes(layout, column, &request->labels[i]);
    class_names[i] = classes->names;
    for (int place = 0; place < cells->columns.count; place++) {
      cells->classes[place] = cells->columns.at[place] == column ? classes : cells->classes[place];
    }
  }
}

// Those of strings, unless they are wanted as labels too.
static Ints columns_outside_tensor(Ints string_columns, Ints label_columns) {
  int64_t *columns = pool_allocate(string_columns.count, sizeof *columns);
  int count = 0;
  for (int i = 0; i < string_columns.count; i++) {
    if (csv_index_of(label_columns, string_columns.at[i]) < 0) {
      columns[count++] = string_columns.at[i];
    }
  }
  return (Ints){columns, count};
}

CsvTable csv_read(const ddp_csv_request *request) {
  Layout layout = csv_find_layout(text_read(request->path, request->encoding), request);
  Ints label_columns = csv_find_columns(&layout, request->labels, request->label_count);
  Ints string_columns = csv_find_columns(&layout, request->strings, request->string_count);
  Cells cells = {
      .layout = &layout,
      .columns =
          request->column_count > 0
              ? csv_find_columns(&layout, request->columns, request->column_count)
              : csv_default_columns(&layout, columns_outside_tensor(string_columns, label_columns), label_columns),
      .dtype = request->dtype ? dtype_parse(request->dtype) : DTYPE_FLOAT32,
      .is_dtype_given = request->dtype != NULL,
      .missing = request->missing,
      .filling = request->filling,
      .decimal = request->decimal,
      .decimal_reason = "the option decimal",
  };
  cells.values = pool_allocate(cells.columns.count, sizeof *cells.values);
  cells.classes = pool_allocate(cells.columns.count, sizeof(Classes *));
  CsvTable table = {.names = csv_column_names(&layout, cells.columns),
                    .classes = pool_allocate(label_columns.count, sizeof(StringList *)),
                    .strings = pool_allocate(string_columns.count, sizeof(StringList *))};
  find_classes(&cells, request, label_columns, table.classes);
  for (int i = 0; i < string_columns.count; i++) {
    table.strings[i] = strings_new();
  }
  Tensor *room = tensor_empty(INTS(most_rows(&layout), cells.columns.count), csv_stored_dtype(cells.dtype), DEVICE_CPU);
  table.values = first_rows(room, read_rows(&cells, room, string_columns, table.strings, request->skip_footer < 0));
  return table;
}
