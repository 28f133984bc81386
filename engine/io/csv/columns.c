#include "io/csv/columns.h"
#include "io/csv/number.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_NAMES = 20 };

static const char *quote(const char *name) { return csv_field_quote((Field){name, strlen(name), false}); }

const char *csv_place(const Layout *layout, const Row *row, int64_t column) {
  bool is_named = layout->names && column < layout->width && *layout->names[column];
  return pool_format("%s, line %" PRId64 ", column %" PRId64 "%s", layout->data.path, row->line, column + 1,
                     is_named ? pool_format(" (%s)", quote(layout->names[column])) : "");
}

// The entries point into the list of names, and so also give positions.
typedef const char *const *Entry;

static int small_letter(unsigned char c) { return c >= 'A' && c <= 'Z' ? c | 0x20 : c; }

// Without regard to case, in any locale.
static int compare_entries(const void *first, const void *second) {
  const char *one = **(const Entry *)first, *other = **(const Entry *)second;
  while (*one && small_letter(*one) == small_letter(*other)) {
    one++;
    other++;
  }
  return small_letter(*one) - small_letter(*other);
}

static Entry *sort_names(const Layout *layout) {
  REQUIRE(layout->names, "%s has no header, so columns must be given as numbers", layout->data.path);
  Entry *sorted = pool_allocate(layout->width, sizeof *sorted);
  for (int column = 0; column < layout->width; column++) {
    sorted[column] = &layout->names[column];
  }
  qsort(sorted, layout->width, sizeof *sorted, compare_entries);
  return sorted;
}

static int64_t find_name(const Layout *layout, const Entry *sorted, const char *name) {
  const Entry key = &name, *found = bsearch(&key, sorted, layout->width, sizeof *sorted, compare_entries);
  if (!found) {
    const char *list = quote(layout->names[0]);
    for (int column = 1; column < layout->width && column <= LISTED_NAMES; column++) {
      list = pool_format("%s, %s", list, column < LISTED_NAMES ? quote(layout->names[column]) : "...");
    }
    fail("%s has no column %s; line %" PRId64 " names %s", layout->data.path, quote(name), layout->first_line, list);
  }
  while (found > sorted && compare_entries(found - 1, &key) == 0) {
    found--;
  }
  int similar = 0, exact = 0;
  Entry chosen = *found;
  for (; found < sorted + layout->width && compare_entries(found, &key) == 0; found++) {
    similar++;
    if (strcmp(**found, name) == 0) {
      exact++;
      chosen = *found;
    }
  }
  REQUIRE(similar == 1 || exact == 1, "%s has several columns named %s; give columns as numbers", layout->data.path,
          quote(name));
  return chosen - layout->names;
}

// pandas writes no name above its index, and calls that "Unnamed: 0" when it has read the file back.
static bool names_an_index(const char *name) { return !*name || strncmp(name, "Unnamed: 0", 10) == 0; }

// Whether a column counts the rows, from 0 or from 1.
static bool is_running_index(const Layout *layout, int column) {
  Scanner scanner = layout->data;
  int64_t next = -1;
  for (Row row; csv_try_row(&scanner, &row);) {
    Number number;
    int64_t value = 0;
    if (row.extent == 0) {
      continue;
    }
    if (!csv_parse_number(csv_field_at(&row, column), '.', &number) || number.has_mark ||
        !csv_number_integer(&number, &value) || (next < 0 ? value != 0 && value != 1 : value != next)) {
      return false;
    }
    next = value + 1;
  }
  return true;
}

int csv_index_of(Ints columns, int64_t column) {
  for (int i = 0; i < columns.count; i++) {
    if (columns.at[i] == column) {
      return i;
    }
  }
  return -1;
}

Ints csv_default_columns(const Layout *layout, Ints left_out, Ints kept) {
  int first = 0, count = 0;
  while (layout->names && first < layout->width - 1 && names_an_index(layout->names[first]) &&
         csv_index_of(kept, first) < 0 && is_running_index(layout, first)) {
    first++;
  }
  int64_t *columns = pool_allocate(layout->width, sizeof *columns);
  for (int column = first; column < layout->width; column++) {
    if (csv_index_of(left_out, column) < 0) {
      columns[count++] = column;
    }
  }
  return (Ints){columns, count};
}

Ints csv_find_columns(const Layout *layout, const ddp_csv_column *wanted, int count) {
  int64_t *columns = pool_allocate(count, sizeof *columns);
  const Entry *sorted = NULL;
  for (int i = 0; i < count; i++) {
    int64_t position = wanted[i].position;
    if (wanted[i].name) {
      sorted = sorted ? sorted : sort_names(layout);
      columns[i] = find_name(layout, sorted, wanted[i].name);
    } else {
      REQUIRE(position != 0 && position >= -layout->width && position <= layout->width,
              "%s has %d columns, so there is no column %" PRId64, layout->data.path, layout->width, position);
      columns[i] = position > 0 ? position - 1 : layout->width + position;
    }
  }
  return (Ints){columns, count};
}

StringList *csv_column_names(const Layout *layout, Ints columns) {
  if (!layout->names) {
    return NULL;
  }
  StringList *names = strings_new();
  for (int i = 0; i < columns.count; i++) {
    strings_add(names, layout->names[columns.at[i]]);
  }
  return names;
}
