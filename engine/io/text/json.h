// JSON, through Jansson. A document crosses the public header as a flat list of items (ddp_json_item), so that Lua
// needs one call for it, and none of Jansson's structs.
#ifndef DDP_IO_TEXT_JSON_H
#define DDP_IO_TEXT_JSON_H

#include <jansson.h>

#include "core/object.h"

typedef struct ddp_json {
  Object object;
  json_t *root; // The items' texts point into it.
  ddp_json_item *items;
  int64_t count, capacity;
} JsonDocument;

// The pool owns the results of both.
JsonDocument *json_decode(const char *text, size_t bytes, bool integers_as_floats);
const char *json_encode(const ddp_json_item *items, int64_t count, int indent);

// Gives a reference to the pool. It accepts NULL.
json_t *pool_adopt_json(json_t *value);

#endif
