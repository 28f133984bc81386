// A growing list of strings, such as the names in a folder. The pool owns it, and it keeps its own copies.
#ifndef DDP_IO_TEXT_STRING_LIST_H
#define DDP_IO_TEXT_STRING_LIST_H

#include "core/object.h"

typedef struct ddp_strings {
  Object object;
  int64_t count, capacity;
  char **items;
} StringList;

StringList *strings_new(void);
void strings_add(StringList *list, const char *text);

static inline const char *strings_at(const StringList *list, int64_t index) { return list->items[index]; }

#endif
