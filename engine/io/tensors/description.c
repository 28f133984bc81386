#include "io/tensors/description.h"

#include <string.h>

#include "io/text/json.h"

// A word and its NUL are shorter than the JSON string that held it.
static char *append_word(char *end, const char *word) {
  REQUIRE(word && *word, "its description holds a value that is no string, or an empty one");
  return stpcpy(end, word) + 1;
}

int64_t description_unpack(const Tensor *description, char *words) {
  REQUIRE(description->dtype == DTYPE_UINT8 && description->ndim == 1 && description->numel > 0 &&
              description->device == DEVICE_CPU && tensor_is_contiguous(description),
          "its description is not a tensor of bytes");
  json_error_t error;
  json_t *tables = json_loadb(description->data, (size_t)description->numel, JSON_REJECT_DUPLICATES, &error);
  REQUIRE(tables, "its description is not JSON: %s", error.text);
  pool_adopt_json(tables);
  REQUIRE(json_array_size(tables) > 0, "its description is not a list of tables");
  char *end = words;
  for (size_t i = 0; i < json_array_size(tables); i++) {
    json_t *table = json_array_get(tables, i);
    REQUIRE(json_is_object(table), "its description is not a list of tables");
    for (void *entry = json_object_iter(table); entry; entry = json_object_iter_next(table, entry)) {
      end = append_word(end, json_object_iter_key(entry));
      end = append_word(end, json_string_value(json_object_iter_value(entry)));
    }
    *end++ = '\0';
  }
  return end - words;
}
