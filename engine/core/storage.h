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

// What storages share if they would be one in PyTorch, or in one process: an original, and the copies that stand for
// its views. A change in place to one of them outdates the others, which scripts may then no longer use.
typedef struct LinkedChanges {
  Object object;
  uint64_t count;
  const char *changed_by;
  bool has_split_argument; // One of the copies is an argument that a wrapped model split.
  bool has_leaf;           // One of the copies was made for a leaf to keep, such as a parameter's shard.
} LinkedChanges;

// Some bytes of a storage that are linked on their own, such as one of the parameters in a flat buffer.
typedef struct LinkedRange {
  Object object;
  struct LinkedRange *next; // Owned.
  int64_t start, end;
  LinkedChanges *linked; // Owned.
  uint64_t linked_count;
} LinkedRange;

// Memory that the engine laid out as (N, pixels, channels), where PyTorch has (N, channels, pixels). Otherwise zero.
typedef struct ChannelsLast {
  int64_t channels, pixels;
} ChannelsLast;

// An address in a storage that has no memory yet. It is corrected when the memory comes.
typedef struct Relocation {
  void **address;
  struct Relocation *next, **link;
} Relocation;

typedef struct Storage {
  Object object;
  void *data; // While it has no memory, an address that cannot be read.
  int64_t bytes;
  Device device;
  uint64_t id;             // Grows with each storage that is made.
  uint64_t version;        // Grows with each change in place.
  const char *changed_by;  // The operator that made the last change.
  const char *read_only;   // Why it must not be changed, or NULL.
  Pending *pending;        // Owned. Operators wait for it before they touch the data.
  struct Reading *readers; // The deferred storages that are to be worked out from this one.
  int reader_count;
  int saved_count; // How many graph nodes hold it for backward.
  Relocation *relocations;
  Block *block;
  Object *owner; // Owned. Keeps borrowed memory alive.

  Object *conversions; // Owned. Copies in another dtype, which any write outdates (dispatch/frozen_weights.h).

  ChannelsLast channels_last;
  LinkedChanges *linked; // Owned, or NULL.
  uint64_t linked_count; // The count that its own values are up to.
  LinkedRange *ranges;   // Owned. No two overlap.
} Storage;

Storage *storage_new(Device device, int64_t bytes);

// A storage over memory that belongs to `owner`.
Storage *storage_borrow(Device device, void *data, int64_t bytes, Object *owner);

// One that is to be deferred (core/deferral.h).
Storage *storage_without_memory(Device device, int64_t bytes);

static inline bool storage_lacks_memory(const Storage *storage) {
  return (uintptr_t)storage->data == UINT64_C(1) << 62;
}

// Moves the memory of `donor`, which has as many bytes, to a storage that lacks it.
void storage_take_memory(Storage *storage, Storage *donor);

void relocation_add(Relocation *relocation, Storage *storage, void **address);
void relocation_remove(Relocation *relocation);

uint64_t storage_last_id(void);

void storage_wait(Storage *storage);

// Links a new copy to the storage whose view it stands for.
void storage_link(Storage *copy, Storage *original);

// The same for the bytes from `start` to `end` of the original. Returns false if they overlap several linked ranges.
bool storage_link_range(Storage *copy, Storage *original, int64_t start, int64_t end);

// The first of a list of ranges that overlaps those bytes, or NULL.
LinkedRange *range_overlapping(LinkedRange *list, int64_t start, int64_t end);

static inline bool storage_is_outdated(const Storage *storage) {
  return storage->linked && storage->linked->count != storage->linked_count;
}

#endif
