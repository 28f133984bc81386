#include "core/storage.h"

#include <stdlib.h>

static uint64_t last_id;

uint64_t storage_last_id(void) { return last_id; }

static void storage_destroy(void *self) {
  Storage *storage = self;
  if (storage->block) {
    allocator_give_back(storage->block);
  }
  release(storage->pending);
  release(storage->owner);
  release(storage->linked);
  object_free(storage);
}

Storage *storage_borrow(Device device, void *data, int64_t bytes, Object *owner) {
  Storage *storage = object_new(sizeof *storage, storage_destroy);
  storage->id = ++last_id;
  storage->device = device;
  storage->data = data;
  storage->bytes = bytes;
  storage->owner = retain(owner);
  return storage;
}

Storage *storage_new(Device device, int64_t bytes) {
  if (device == DEVICE_META) {
    static _Alignas(64) char never_read; // Views need an address to count from.
    return storage_borrow(device, &never_read, bytes, NULL);
  }
  Storage *storage = storage_borrow(device, NULL, bytes, NULL);
  storage->block = allocator_take(device, bytes);
  storage->data = storage->block->data;
  return storage;
}

void storage_wait(Storage *storage) {
  if (storage->pending) {
    Pending *pending = pool_adopt(retain(storage->pending));
    pending->wait(pending);
    // The check of a mapped file (core/file_mapping.h) is due before every use.
    ASSIGN(storage->pending, &pending->object == storage->owner ? pending : NULL);
  }
}

void storage_link(Storage *copy, Storage *original) {
  if (!original->linked) {
    original->linked = retain(object_new(sizeof(LinkedChanges), object_free));
  }
  ASSIGN(copy->linked, original->linked);
  copy->linked_count = original->linked_count;
}
