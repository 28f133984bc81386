// What ddp.checkpoint needs beside safetensors: its descriptions as tensors of JSON, and digests of tensors.
#include <jansson.h>
#include <string.h>
#include <xxhash.h>

#include "core/tensor.h"

ddp_status ddp_description_pack(const char *json, int64_t bytes, ddp_tensor **description) {
  GUARD_BEGIN;
  Tensor *tensor = tensor_empty(INTS(bytes), DTYPE_UINT8, DEVICE_CPU);
  memcpy(tensor->data, json, (size_t)bytes);
  *description = retain(tensor);
  GUARD_END;
}

static void free_json(void *json) { json_decref(json); }

// A word and its NUL are shorter than the JSON string that held it.
static char *append_word(char *end, const char *word) {
  REQUIRE(word && *word, "its description holds a value that is no string, or an empty one");
  return stpcpy(end, word) + 1;
}

static int64_t write_words(const Tensor *description, char *words) {
  REQUIRE(description->dtype == DTYPE_UINT8 && description->ndim == 1 && description->numel > 0 &&
              description->device == DEVICE_CPU && tensor_is_contiguous(description),
          "its description is not a tensor of bytes");
  json_error_t error;
  json_t *tables = json_loadb(description->data, (size_t)description->numel, JSON_REJECT_DUPLICATES, &error);
  REQUIRE(tables, "its description is not JSON: %s", error.text);
  pool_defer(free_json, tables);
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

ddp_status ddp_description_unpack(const ddp_tensor *description, char *words, int64_t *bytes) {
  GUARD_BEGIN;
  *bytes = write_words(description, words);
  GUARD_END;
}

ddp_status ddp_tensor_digest(const ddp_tensor *tensor, uint64_t *digest) {
  GUARD_BEGIN;
  REQUIRE(tensor->device == DEVICE_CPU && !tensor->sparse && tensor_is_contiguous(tensor),
          "only a contiguous tensor on the CPU has a digest");
  storage_wait(tensor->storage);
  XXH128_hash_t hash = XXH3_128bits(tensor->data, (size_t)(tensor->numel * dtype_size(tensor->dtype)));
  digest[0] = hash.low64;
  digest[1] = hash.high64;
  GUARD_END;
}
