#include "io/tensors/npy_strings.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "io/text/json.h"

enum { MOST_UTF8_BYTES = 4 };

typedef struct Reader {
  const StoredArray *stored;
  iconv_t converter;
  char *items, *text;
  int64_t width, length;    // The bytes of a character, and the characters of an item.
  int64_t stride[MAX_DIMS]; // In bytes.
} Reader;

static void close_converter(void *converter) { iconv_close(converter); }

static json_t *string_at(const Reader *reader, char *item) {
  size_t left = reader->length * reader->width, room = reader->length * MOST_UTF8_BYTES;
  while (left > 0 && memcmp(item + left - reader->width, "\0\0\0", reader->width) == 0) {
    left -= reader->width;
  }
  char *end = reader->text;
  bool is_valid = iconv(reader->converter, &item, &left, &end, &room) != (size_t)-1;
  return is_valid ? json_stringn(reader->text, end - reader->text) : NULL;
}

static json_t *value_at(const Reader *reader, char *start, int dim) {
  if (dim == reader->stored->ndim) {
    return string_at(reader, start);
  }
  json_t *list = json_array();
  for (int64_t i = 0; i < reader->stored->shape[dim]; i++) {
    if (json_array_append_new(list, value_at(reader, start + i * reader->stride[dim], dim + 1)) != 0) {
      json_decref(list);
      return NULL;
    }
  }
  return list;
}

const char *npy_read_strings(Input *input, StringArray array, const StoredArray *stored) {
  Reader reader = {stored, .width = array.kind == 'U' ? 4 : 1, .length = array.length};
  int64_t bytes = reader.width * reader.length;
  for (int i = 0; i < stored->ndim; i++) {
    int dim = array.is_fortran ? i : stored->ndim - 1 - i;
    reader.stride[dim] = bytes;
    REQUIRE(!__builtin_mul_overflow(bytes, stored->shape[dim], &bytes),
            "%s is corrupt: its header promises more strings than a file can hold", input_name(input));
  }
  input_require_rest(input, bytes, "an array of strings");
  if (bytes == 0) {
    // No data bounds the other sizes.
    return "[]";
  }
  reader.items = pool_allocate(bytes, 1);
  reader.text = pool_allocate(reader.length, MOST_UTF8_BYTES);
  input_read(input, reader.items, bytes, "data");
  reader.converter = iconv_open("UTF-8", array.kind == 'S' ? "UTF-8" : stored->is_big_endian ? "UTF-32BE" : "UTF-32LE");
  REQUIRE((intptr_t)reader.converter != -1, "iconv cannot convert the strings of %s", input_name(input));
  pool_defer(close_converter, reader.converter);
  json_t *value = pool_adopt_json(value_at(&reader, reader.items, 0));
  if (json_is_string(value)) {
    return strlen(json_string_value(value)) == json_string_length(value) ? json_string_value(value) : NULL;
  }
  char *json = json_dumps(value, JSON_COMPACT);
  pool_defer(free, json);
  return json;
}
