#include "distributed/sharding/gather_cache.h"

#include <string.h>

enum { MOST_ENTRIES = 64 };

// Owned, the least recently used first.
static Tensor *entries[MOST_ENTRIES];
static int count;

static const Tensor *source_of(const Tensor *whole) { return gathered_of(whole->storage)->shard; }

bool is_gathered_from(const Tensor *whole, const Tensor *shard, DType dtype) {
  const Tensor *source = source_of(whole);
  return source->storage == shard->storage && source->data == shard->data && whole->dtype == dtype &&
         source->split.partition == shard->split.partition && tensor_same_layout(source, shard) &&
         !storage_is_outdated(whole->storage);
}

static bool is_current(const Tensor *whole) {
  return !storage_is_outdated(whole->storage) && whole->storage->version == gathered_of(whole->storage)->version;
}

// The caller takes over its reference.
static Tensor *take_out(int position) {
  Tensor *whole = entries[position];
  memmove((void *)(entries + position), (void *)(entries + position + 1),
          (size_t)(--count - position) * sizeof(Tensor *));
  return whole;
}

Tensor *gather_cache_find(const Tensor *shard, DType dtype) {
  for (int i = count - 1; i >= 0; i--) {
    if (is_gathered_from(entries[i], shard, dtype) && is_current(entries[i])) {
      Tensor *whole = pool_adopt(take_out(i));
      gather_cache_add(whole);
      return whole;
    }
  }
  return NULL;
}

void gather_cache_add(Tensor *whole) {
  if (count == MOST_ENTRIES) {
    release(take_out(0));
  }
  entries[count++] = retain(whole);
}

void gather_cache_trim(int64_t bytes) {
  for (int i = count - 1; i >= 0; i--) {
    bool is_useful = is_current(entries[i]);
    bytes -= is_useful ? entries[i]->storage->bytes : 0;
    if (!is_useful || bytes < 0) {
      release(take_out(i));
    }
  }
}

void gather_cache_drop(const Tensor *shard) {
  for (int i = count - 1; i >= 0; i--) {
    if (source_of(entries[i])->storage == shard->storage) {
      release(take_out(i));
    }
  }
}
