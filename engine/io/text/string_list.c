#include "io/text/string_list.h"

#include <stdlib.h>
#include <string.h>

static void destroy_list(void *self) {
  StringList *list = self;
  for (int64_t i = 0; i < list->count; i++) {
    free(list->items[i]);
  }
  free(list->items);
  free(list);
}

StringList *strings_new(void) { return object_new(sizeof(StringList), destroy_list); }

void strings_add(StringList *list, const char *text) {
  if (list->count == list->capacity) {
    int64_t capacity = 2 * list->capacity + 8;
    list->items = checked_realloc(list->items, capacity, sizeof *list->items);
    list->capacity = capacity;
  }
  size_t bytes = strlen(text) + 1;
  char *copy = checked_calloc(bytes, 1);
  list->items[list->count++] = memcpy(copy, text, bytes);
}
