#include "io/csv/classes.h"

#include <stdlib.h>
#include <string.h>

#include "io/text/json.h"

// Jansson's objects serve as the hash table.
static void set_label(Classes *classes, const char *name, int64_t label) {
  REQUIRE(json_object_set_new_nocheck(classes->labels, name, json_integer(label)) == 0,
          "out of memory for the classes");
}

static bool add_class(Classes *classes, const char *name) {
  if (json_object_get(classes->labels, name)) {
    return false;
  }
  strings_add(classes->names, name);
  set_label(classes, name, classes->names->count);
  return true;
}

static int compare_names(const void *first, const void *second) {
  return strcmp(*(char *const *)first, *(char *const *)second);
}

static void add_classes_of_column(Classes *classes, Scanner scanner, int64_t column) {
  size_t mark = pool_mark();
  for (Row row; csv_next_row(&scanner, &row); pool_drain(mark)) {
    if (csv_field_at(&row, column).length > 0) {
      add_class(classes, csv_field_text(row.fields[column]));
    }
  }
  if (classes->names->count > 0) {
    qsort(classes->names->items, classes->names->count, sizeof *classes->names->items, compare_names);
  }
  for (int64_t i = 0; i < classes->names->count; i++) {
    set_label(classes, strings_at(classes->names, i), i + 1);
  }
}

Classes *csv_find_classes(const Layout *layout, int64_t column, const ddp_csv_column *wanted) {
  Classes *classes = pool_allocate(1, sizeof *classes);
  *classes = (Classes){strings_new(), pool_adopt_json(json_object())};
  if (!wanted->classes) {
    add_classes_of_column(classes, layout->data, column);
    return classes;
  }
  for (int64_t i = 0; i < wanted->class_count; i++) {
    REQUIRE(add_class(classes, wanted->classes[i]), "labels lists the class \"%.60s\" twice", wanted->classes[i]);
  }
  return classes;
}

int64_t csv_label_of(const Classes *classes, Field field) {
  size_t mark = pool_mark();
  int64_t label = json_integer_value(json_object_get(classes->labels, csv_field_text(field)));
  pool_drain(mark);
  return label;
}
