#include "io/csv/cells.h"

#include <inttypes.h>
#include <math.h>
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
    Field field = cells->columns.at[i] < row->count ? row->fields[cells->columns.at[i]] : (Field){"", 0, false};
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
  size_t size = row->count * sizeof *row->fields;
  row->fields = memcpy(pool_allocate(size, 1), row->fields, size);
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

_Noreturn static void refuse(const Cells *cells, const Row *row, int64_t column) {
  Field field = row->fields[column];
  const char *place = csv_place(cells->layout, row, column), *value = csv_field_quote(field);
  REQUIRE(!csv_is_missing(field),
          "%s: the value is missing%s; give missing = a number to put there, or missing = \"drop\" to leave out such "
          "rows",
          place, field.length > 0 ? pool_format(" (%s)", value) : "");
  REQUIRE(!csv_is_number(field),
          "%s: %s is not a number with the decimal mark \"%c\", which follows from %s; correct "
          "the file, or give decimal",
          place, value, cells->decimal, cells->decimal_reason);
  Scanner top = cells->layout->data;
  Row first;
  bool is_first = csv_try_row(&top, &first) && first.line == row->line;
  fail("%s: %s is not a number; correct it, or give columns to leave this one out%s", place, value,
       is_first ? "; if the table starts lower down, give skip_rows" : "");
}

bool csv_convert_row(Cells *cells, Row *row, const Scanner *rest, void *destination) {
  bool is_kept = true, is_real = dtype_is_real(cells->dtype);
  for (int i = 0; i < cells->columns.count; i++) {
    int64_t column = cells->columns.at[i], integer = 0;
    Number number;
    bool is_number = parse(cells, row, rest, column, &number);
    double value = cells->values[i] = is_number ? csv_number_real(&number) : NAN;
    if (is_number && (number.kind != NUMBER_NAN || cells->missing == DDP_CSV_MISSING_REFUSED)) {
      bool fits = is_real
                      ? store_real(cells->dtype, value, number.kind == NUMBER_FINITE, destination, i)
                      : csv_number_integer(&number, &integer) && store_integer(cells->dtype, integer, destination, i);
      REQUIRE(fits, "%s: %s cannot be held by %s; give another dtype", csv_place(cells->layout, row, column),
              csv_field_quote(row->fields[column]), dtype_name(cells->dtype));
    } else if (cells->missing == DDP_CSV_MISSING_REFUSED || (!is_number && !csv_is_missing(row->fields[column]))) {
      refuse(cells, row, column);
    } else if (cells->missing == DDP_CSV_MISSING_DROPPED) {
      is_kept = false;
    } else {
      REQUIRE(store_filling(cells, destination, i), "%s: the value is missing, and %s cannot hold missing = %g",
              csv_place(cells->layout, row, column), dtype_name(cells->dtype), cells->filling);
    }
  }
  return is_kept;
}
