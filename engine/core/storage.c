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
  release(storage->ranges);
  release(storage->conversions);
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

// No processor maps this address, so code that forgets to wait for a storage cannot read wrong values.
Storage *storage_without_memory(Device device, int64_t bytes) {
  return storage_borrow(device, (void *)(UINT64_C(1) << 62), bytes, NULL); // NOLINT(performance-no-int-to-ptr)
}

void relocation_add(Relocation *relocation, Storage *storage, void **address) {
  *relocation = (Relocation){address, storage->relocations, &storage->relocations};
  if (relocation->next) {
    relocation->next->link = &relocation->next;
  }
  storage->relocations = relocation;
}

void relocation_remove(Relocation *relocation) {
  *relocation->link = relocation->next;
  if (relocation->next) {
    relocation->next->link = relocation->link;
  }
  relocation->link = NULL;
}

void storage_take_memory(Storage *storage, Storage *donor) {
  for (Relocation *relocation = storage->relocations; relocation; relocation = relocation->next) {
    *relocation->address = (char *)donor->data + ((uintptr_t)*relocation->address - (uintptr_t)storage->data);
    relocation->link = NULL;
  }
  storage->relocations = NULL;
  storage->data = donor->data;
  storage->block = donor->block;
  donor->block = NULL;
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

LinkedRange *range_overlapping(LinkedRange *list, int64_t start, int64_t end) {
  while (list && (start == end || list->end <= start || end <= list->start)) {
    list = list->next;
  }
  return list;
}

static void range_destroy(void *self) {
  LinkedRange *range = self;
  release(range->linked);
  release(range->next);
  object_free(range);
}

bool storage_link_range(Storage *copy, Storage *original, int64_t start, int64_t end) {
  LinkedRange *range = range_overlapping(original->ranges, start, end);
  if (range && range_overlapping(range->next, start, end)) {
    return false;
  }
  if (!range) {
    LinkedChanges *linked = object_new(sizeof *linked, object_free);
    range = object_new(sizeof *range, range_destroy);
    range->linked = retain(linked);
    range->start = start;
    range->next = original->ranges;
    original->ranges = retain(range);
  }
  range->start = start < range->start ? start : range->start;
  range->end = end > range->end ? end : range->end;
  ASSIGN(copy->linked, range->linked);
  copy->linked_count = range->linked_count;
  return true;
}
