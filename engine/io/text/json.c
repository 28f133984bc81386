#include "io/text/json.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void release_json(void *value) { json_decref(value); }

json_t *pool_adopt_json(json_t *value) {
  pool_defer(release_json, value);
  return value;
}

static void destroy_document(void *self) {
  JsonDocument *document = self;
  json_decref(document->root);
  free(document->items);
  free(document);
}

static ddp_json_item item_of(const json_t *value) {
  switch (json_typeof(value)) {
  case JSON_OBJECT:
    return (ddp_json_item){DDP_JSON_OBJECT, .size = (int64_t)json_object_size(value)};
  case JSON_ARRAY:
    return (ddp_json_item){DDP_JSON_ARRAY, .size = (int64_t)json_array_size(value)};
  case JSON_STRING:
    return (ddp_json_item){DDP_JSON_STRING, (int64_t)json_string_length(value), .text = json_string_value(value)};
  case JSON_INTEGER:
    return (ddp_json_item){DDP_JSON_INTEGER, .integer = json_integer_value(value)};
  case JSON_REAL:
    return (ddp_json_item){DDP_JSON_FLOAT, .number = json_real_value(value)};
  case JSON_NULL:
    return (ddp_json_item){.kind = DDP_JSON_NULL};
  default:
    return (ddp_json_item){DDP_JSON_BOOLEAN, .integer = json_is_true(value)};
  }
}

// Jansson limits the depth of what it parses, and so of this recursion.
static void add_items(JsonDocument *document, const char *key, json_t *value) {
  if (document->count == document->capacity) {
    int64_t capacity = 2 * document->capacity + 16;
    document->items = checked_realloc(document->items, capacity, sizeof *document->items);
    document->capacity = capacity;
  }
  document->items[document->count] = item_of(value);
  document->items[document->count++].key = key;
  for (size_t i = 0; i < json_array_size(value); i++) {
    add_items(document, NULL, json_array_get(value, i));
  }
  for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member)) {
    add_items(document, json_object_iter_key(member), json_object_iter_value(member));
  }
}

JsonDocument *json_decode(const char *text, size_t bytes, bool integers_as_floats) {
  JsonDocument *document = object_new(sizeof *document, destroy_document);
  json_error_t error;
  size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | (integers_as_floats ? JSON_DECODE_INT_AS_REAL : 0);
  document->root = json_loadb(text, bytes, flags, &error);
  if (!document->root) {
    bool is_overflow = json_error_code(&error) == json_error_numeric_overflow && !integers_as_floats;
    fail("line %d, column %d: %s%s", error.line, error.column, error.text,
         is_overflow ? "; to round integers beyond 64 bits, give integers_as_floats = true" : "");
  }
  add_items(document, NULL, document->root);
  return document;
}

// NULL for a string that is not UTF-8.
static json_t *new_value(const ddp_json_item *item) {
  switch (item->kind) {
  case DDP_JSON_OBJECT:
    return json_object();
  case DDP_JSON_ARRAY:
    return json_array();
  case DDP_JSON_STRING:
    return json_stringn(item->text, item->size);
  case DDP_JSON_INTEGER:
    return json_integer(item->integer);
  case DDP_JSON_FLOAT:
    REQUIRE(isfinite(item->number), "JSON has no NaN or infinity");
    return json_real(item->number);
  case DDP_JSON_BOOLEAN:
    return json_boolean(item->integer);
  default:
    return json_null();
  }
}

typedef struct Items {
  const ddp_json_item *next, *end;
} Items;

// The parent owns each value before that is filled, so a failure leaks nothing.
static void add_values(json_t *parent, int64_t count, Items *items, int depth) {
  REQUIRE(count == 0 || depth <= DDP_JSON_MAX_DEPTH, "the value is nested more than %d deep", DDP_JSON_MAX_DEPTH);
  for (int64_t i = 0; i < count; i++) {
    REQUIRE(items->next < items->end, "the items end within an array or object");
    const ddp_json_item *item = items->next++;
    json_t *value = new_value(item);
    REQUIRE(value, "the string \"%.*s\" is not UTF-8", item->size < 60 ? (int)item->size : 60, item->text);
    if (json_is_array(parent)) {
      REQUIRE(json_array_append_new(parent, value) == 0, "out of memory for an array");
    } else {
      REQUIRE(json_object_set_new(parent, item->key, value) == 0, "the key \"%.60s\" is not UTF-8", item->key);
    }
    if (item->kind == DDP_JSON_ARRAY || item->kind == DDP_JSON_OBJECT) {
      add_values(value, item->size, items, depth + 1);
    }
  }
}

static bool reads_back(double number, int digits) {
  char text[32];
  snprintf(text, sizeof text, "%.*g", digits, number);
  return strtod(text, NULL) == number;
}

// Jansson writes all floats with one number of digits. Its default would make 0.10000000000000001 of 0.1.
static int digits_needed(const ddp_json_item *items, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (items[i].kind == DDP_JSON_FLOAT && !reads_back(items[i].number, DBL_DIG)) {
      return DBL_DECIMAL_DIG;
    }
  }
  return DBL_DIG;
}

const char *json_encode(const ddp_json_item *items, int64_t count, int indent) {
  json_t *holder = pool_adopt_json(json_array());
  REQUIRE(holder, "out of memory for an array");
  add_values(holder, 1, &(Items){items, items + count}, 1);
  size_t layout = indent > 0 ? JSON_INDENT(indent) : JSON_COMPACT;
  char *text = json_dumps(json_array_get(holder, 0),
                          layout | JSON_ENCODE_ANY | JSON_SORT_KEYS | JSON_REAL_PRECISION(digits_needed(items, count)));
  REQUIRE(text, "out of memory for the text");
  pool_defer(free, text);
  return text;
}
