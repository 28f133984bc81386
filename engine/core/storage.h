// The memory behind a tensor and its views.
#ifndef DDP_CORE_STORAGE_H
#define DDP_CORE_STORAGE_H

#include "core/allocator.h"
#include "core/object.h"

// Work that uses a storage in the background, such as a collective, or that is put off (core/deferral.h).
typedef struct Pending {
  Object object;
  void (*wait)(struct Pending *self); // May fail, and may be called more than once.
} Pending;

typedef struct Storage {
  Object object;
  void *data;
  int64_t bytes;
  Device device;
  uint64_t id;             // Grows with each storage that is made.
  uint64_t version;        // Grows with each change in place.
  const char *changed_by;  // The operator that made the last change.
  const char *read_only;   // Why it must not be changed, or NULL.
  Pending *pending;        // Owned. Operators wait for it before they touch the data.
  struct Reading *readers; // The deferred storages that are to be worked out from this one.
  int saved_count;         // How many graph nodes hold it for backward.
  Block *block;
  Object *owner; // Owned. Keeps borrowed memory alive.

  // Of a copy that stands for a view, because its rows have moved between ranks: what it was made from. Owned.
  struct Storage *original;
  uint64_t original_version;
} Storage;

Storage *storage_new(Device device, int64_t bytes);

// A storage over memory that belongs to `owner`.
Storage *storage_borrow(Device device, void *data, int64_t bytes, Object *owner);

uint64_t storage_last_id(void);

void storage_wait(Storage *storage);

#endif
