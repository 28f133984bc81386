#include "io/csv/cells.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/csv/number.h"

// The least size that rounds to infinity.
static double real_limit(DType dtype) {
  return dtype == DTYPE_FLOAT32    ? 0x1.ffffffp127
         : dtype == DTYPE_FLOAT64  ? INFINITY
         : dtype == DTYPE_BFLOAT16 ? 0x1.ffp127
                                   : 0x1.ffep15;
}

static bool store_real(DType dtype, double value, bool is_finite, void *row, int index) {
  if (is_finite && fabs(value) >= real_limit(dtype)) {
    return false;
  }
  if (dtype == DTYPE_FLOAT64) {
    ((double *)row)[index] = value;
  } else {
    ((float *)row)[index] = (float)value;
  }
  return true;
}

static bool store_integer(DType dtype, int64_t value, void *row, int index) {
  if (dtype == DTYPE_INT64) {
    ((int64_t *)row)[index] = value;
    return true;
  }
  if (dtype == DTYPE_INT32) {
    ((int32_t *)row)[index] = (int32_t)value;
    return value >= INT32_MIN && value <= INT32_MAX;
  }
  ((uint8_t *)row)[index] = (uint8_t)value;
  return value >= 0 && value <= (dtype == DTYPE_BOOL ? 1 : UINT8_MAX);
}

static bool store_filling(const Cells *cells, void *row, int index) {
  double value = cells->filling;
  if (dtype_is_real(cells->dtype)) {
    return store_real(cells->dtype, value, isfinite(value), row, index);
  }
  return value == floor(value) && value >= -0x1p63 && value < 0x1p63 &&
         store_integer(cells->dtype, (int64_t)value, row, index);
}

// Settles the decimal mark if a value of this row can. Else it notes whether one has a point.
static bool find_mark_in(Cells *cells, const Row *row, bool *has_point) {
  for (int i = 0; i < cells->columns.count; i++) {
    if (cells->classes[i]) {
      continue;
    }
    Field field = csv_field_at(row, cells->columns.at[i]);
    Number number;
    bool with_point = csv_parse_number(field, '.', &number);
    if (with_point != csv_parse_number(field, ',', &number)) {
      cells->decimal = with_point ? '.' : ',';
      cells->decimal_reason = pool_format("%s on line %" PRId64, csv_field_quote(field), row->line);
      return true;
    }
    *has_point |= with_point && memchr(field.start, '.', field.length);
  }
  return false;
}

// Looks on from a value that has a point or comma, as far as it must.
static void settle_decimal(Cells *cells, Row *row, Scanner rest, int64_t column) {
  Field field = row->fields[column];
  csv_keep_row(row);
  bool has_point = false;
  for (Row ahead = *row; !find_mark_in(cells, &ahead, &has_point);) {
    if (csv_next_row(&rest, &ahead)) {
      continue;
    }
    REQUIRE(has_point && rest.separator == ',' && cells->layout->width > 1,
            "%s: %s could have a decimal mark or a thousands separator, and no other value shows which; give "
            "decimal = \".\" or decimal = \",\"",
            csv_place(cells->layout, row, column), csv_field_quote(field));
    cells->decimal = '.';
    cells->decimal_reason = "the commas between the columns";
    return;
  }
}

static bool parse(Cells *cells, Row *row, const Scanner *rest, int64_t column, Number *number) {
  Field field = row->fields[column];
  if (!cells->decimal) {
    if (csv_parse_number(field, '.', number) && !number->has_mark) {
      return true;
    }
    if (!csv_is_number(field)) {
      return false;
    }
    settle_decimal(cells, row, *rest, column);
  }
  return csv_parse_number(field, cells->decimal, number);
}

// From 2^24 on, float32 cannot tell neighbouring whole numbers apart, which ruins times and ids. It may round what has
// no more digits than it keeps, such as 3e11, and a measurement with an exponent, such as 1.23456789012e9.
static bool float32_loses_digits(const Number *number, Field field, double value) {
  if (fabs(value) < 0x1p24 || number->kind != NUMBER_FINITE) {
    return false;
  }
  bool has_exponent = memchr(field.start, 'e', field.length) || memchr(field.start, 'E', field.length);
  if (has_exponent && (value != floor(value) || fabs(value) >= 0x1p53)) {
    return false;
  }
  uint64_t significant = number->digits;
  while (significant % 10 == 0) {
    significant /= 10;
  }
  int digits = snprintf(NULL, 0, "%" PRIu64, significant);
  char kept[64];
  snprintf(kept, sizeof kept, "%.*e", digits - 1, (double)(float)value);
  return strtod(kept, NULL) != value;
}

static void store_number(const Cells *cells, const Row *row, int index, const Number *number, void *destination) {
  int64_t column = cells->columns.at[index], integer = 0;
  Field field = row->fields[column];
  double value = cells->values[index];
  bool fits = dtype_is_real(cells->dtype)
                  ? store_real(cells->dtype, value, number->kind == NUMBER_FINITE, destination, index)
                  : csv_number_integer(number, &integer) && store_integer(cells->dtype, integer, destination, index);
  REQUIRE(fits, "%s: %s cannot be held by %s; give another dtype", csv_place(cells->layout, row, column),
          csv_field_quote(field), dtype_name(cells->dtype));
  REQUIRE(cells->is_dtype_given || !float32_loses_digits(number, field, value),
          "%s: float32 would round %s to %.0f; give dtype = \"float64\" or \"int64\" to keep its digits, or dtype = "
          "\"float32\" to round it",
          csv_place(cells->layout, row, column), csv_field_quote(field), (double)(float)value);
}

// Up to here, a dtype holds every whole number.
static int64_t most_labels(DType dtype) {
  return dtype == DTYPE_BFLOAT16  ? 1 << 8
         : dtype == DTYPE_FLOAT16 ? 1 << 11
         : dtype == DTYPE_FLOAT32 ? 1 << 24
                                  : INT64_MAX;
}

static void store_label(const Cells *cells, const Row *row, int index, void *destination) {
  int64_t column = cells->columns.at[index], label = csv_label_of(cells->classes[index], row->fields[column]);
  REQUIRE(label > 0, "%s: %s is none of the classes that labels lists for this column",
          csv_place(cells->layout, row, column), csv_field_quote(row->fields[column]));
  bool fits = dtype_is_real(cells->dtype) ? store_real(cells->dtype, (double)label, true, destination, index)
                                          : store_integer(cells->dtype, label, destination, index);
  REQUIRE(fits && label <= most_labels(cells->dtype),
          "%s: the label %" PRId64 " of %s cannot be held by %s; give another dtype",
          csv_place(cells->layout, row, column), label, csv_field_quote(row->fields[column]), dtype_name(cells->dtype));
}

// Returns false if the row is to be dropped.
static bool store_missing(const Cells *cells, const Row *row, int index, void *destination) {
  int64_t column = cells->columns.at[index];
  Field field = row->fields[column];
  REQUIRE(cells->missing != DDP_CSV_MISSING_REFUSED,
          "%s: the value is missing%s; give missing = a number to put there, or missing = \"drop\" to leave out such "
          "rows",
          csv_place(cells->layout, row, column), field.length > 0 ? pool_format(" (%s)", csv_field_quote(field)) : "");
  REQUIRE(cells->missing == DDP_CSV_MISSING_DROPPED || store_filling(cells, destination, index),
          "%s: the value is missing, and %s cannot hold missing = %g", csv_place(cells->layout, row, column),
          dtype_name(cells->dtype), cells->filling);
  return cells->missing == DDP_CSV_MISSING_FILLED;
}

_Noreturn static void refuse_text(const Cells *cells, const Row *row, const Scanner *rest, int64_t column) {
  Field field = row->fields[column];
  const char *place = csv_place(cells->layout, row, column), *value = csv_field_quote(field);
  REQUIRE(!csv_is_number(field),
          "%s: %s is not a number with the decimal mark \"%c\", which follows from %s; correct "
          "the file, or give decimal",
          place, value, cells->decimal, cells->decimal_reason);
  bool may_be_comment = *row->start == '#';
  Scanner top = cells->layout->data;
  Row first;
  bool is_first = csv_try_row(&top, &first) && first.line == row->line;
  fail("%s: %s is not a number; correct it, name this column in labels or strings, or give columns to leave it out%s",
       place, value,
       may_be_comment                          ? "; if the line is a comment, give comment = \"#\""
       : is_first                              ? "; if the table starts lower down, give skip_rows"
       : rest->at >= cells->layout->values_end ? "; if the line is a note or a total, give skip_footer = 1"
                                               : "");
}

bool csv_convert_row(Cells *cells, Row *row, const Scanner *rest, void *destination) {
  bool is_kept = true;
  for (int i = 0; i < cells->columns.count; i++) {
    int64_t column = cells->columns.at[i];
    Number number;
    bool is_number = !cells->classes[i] && parse(cells, row, rest, column, &number);
    cells->values[i] = is_number ? csv_number_real(&number) : NAN;
    if (is_number && (number.kind != NUMBER_NAN || cells->missing == DDP_CSV_MISSING_REFUSED)) {
      store_number(cells, row, i, &number, destination);
    } else if (cells->classes[i] && row->fields[column].length > 0) {
      store_label(cells, row, i, destination);
    } else if (is_number || csv_is_missing(row->fields[column])) {
      is_kept &= store_missing(cells, row, i, destination);
    } else {
      refuse_text(cells, row, rest, column);
    }
  }
  return is_kept;
}
