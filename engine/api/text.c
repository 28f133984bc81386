// Entry points for JSON, regular expressions and Unicode.
#include <string.h>

#include "io/text/json.h"
#include "io/text/regex.h"
#include "io/text/string_list.h"
#include "io/text/unicode.h"

ddp_status ddp_json_decode(const char *text, size_t bytes, bool integers_as_floats, ddp_json **document) {
  GUARD_BEGIN;
  *document = retain(json_decode(text, bytes, integers_as_floats));
  GUARD_END;
}

const ddp_json_item *ddp_json_items(const ddp_json *document) { return document->items; }
void ddp_json_release(ddp_json *document) { release(document); }

ddp_status ddp_json_encode(const ddp_json_item *items, int64_t count, int indent, ddp_strings **text) {
  GUARD_BEGIN;
  modes.subject = "json.encode";
  StringList *list = strings_new();
  strings_add(list, json_encode(items, count, indent));
  *text = retain(list);
  GUARD_END;
}

ddp_status ddp_regex_compile(const char *pattern, ddp_regex **regex) {
  GUARD_BEGIN;
  *regex = retain(regex_compile(pattern));
  GUARD_END;
}

ddp_status ddp_regex_find_all(ddp_regex *regex, const char *text, size_t bytes, const ddp_span **spans,
                              int32_t *count) {
  GUARD_BEGIN;
  *spans = regex_find_all(regex, text, bytes, count);
  GUARD_END;
}

void ddp_regex_release(ddp_regex *regex) { release(regex); }

int64_t ddp_text_valid_bytes(const char *text, size_t bytes) { return (int64_t)unicode_valid_bytes(text, bytes); }

ddp_status ddp_text_convert(ddp_text_form form, const char *text, size_t bytes, char *result, size_t *room) {
  GUARD_BEGIN;
  size_t given = *room;
  const char *converted = unicode_convert(form, text, bytes, room);
  memcpy(result, converted, *room <= given ? *room : 0);
  GUARD_END;
}
