#include "io/tensors/safetensors_format.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

struct Checksum {
  XXH3_state_t *item; // The hash of the latest item, which is not in the sum yet.
  uint64_t sum;
};

static void free_state(void *state) { XXH3_freeState(state); }

void checksum_add_bytes(void *checksum, const void *data, size_t bytes) {
  XXH3_64bits_update(((Checksum *)checksum)->item, data, bytes);
}

// Each word ends with its zero byte. A text's type is empty.
static void start_item(Checksum *checksum, const char *name, const char *type) {
  checksum->sum += XXH3_64bits_digest(checksum->item);
  XXH3_64bits_reset(checksum->item);
  checksum_add_bytes(checksum, name, strlen(name) + 1);
  checksum_add_bytes(checksum, type, strlen(type) + 1);
}

Checksum *checksum_new(json_t *metadata) {
  Checksum *checksum = pool_allocate(1, sizeof *checksum);
  checksum->item = XXH3_createState();
  REQUIRE(checksum->item, "out of memory for a checksum");
  pool_defer(free_state, checksum->item);
  XXH3_64bits_reset(checksum->item);
  // There is no item yet, so the hash of nothing must not count.
  checksum->sum = -XXH3_64bits_digest(checksum->item);
  const char *name = NULL;
  json_t *text = NULL;
  json_object_foreach(metadata, name, text) {
    if (strcmp(name, CHECKSUM_KEY) != 0) {
      start_item(checksum, name, "");
      checksum_add_bytes(checksum, json_string_value(text), json_string_length(text));
    }
  }
  return checksum;
}

void checksum_start_tensor(Checksum *checksum, const char *name, const StoredArray *stored) {
  start_item(checksum, name, stored->type->codes[FORMAT_SAFETENSORS]);
  int64_t ndim = stored->ndim;
  checksum_add_bytes(checksum, &ndim, sizeof ndim);
  checksum_add_bytes(checksum, stored->shape, ndim * sizeof *stored->shape);
}

const char *checksum_text(const Checksum *checksum) {
  return pool_format("xxh3:%016" PRIx64, checksum->sum + XXH3_64bits_digest(checksum->item));
}
