// A storage whose values are worked out only when someone needs them, and often never. dispatch/fusion.h says how.
//
// A deferral is its storage's pending work, so whatever waits for the storage fills it. Its invariants:
//
//   - The storage has no memory until it is filled. That may fail, and corrects `data` in each of its tensors.
//   - It keeps its sources alive, which may be deferred too. Whatever writes to a storage that others can see calls
//     storage_fill_readers first: tensor_begin_change, run_map and run_copy do.
//   - Filling is no change in place: it counts no version, and nobody can tell when it happened.
//   - Only an operator with OP_TAKES_DEFERRED sees a deferred tensor.
#ifndef DDP_CORE_DEFERRAL_H
#define DDP_CORE_DEFERRAL_H

#include "core/storage.h"

enum { MOST_SOURCES = 4 };

// An entry in a source's list of readers.
typedef struct Reading {
  Storage *source; // Owned, or NULL. It can be replaced by a copy.
  Storage *reader;
  struct Reading *next, **link;
} Reading;

typedef struct Deferral Deferral;

typedef struct DeferralMethods {
  void (*fill)(Deferral *self); // It ends with deferral_settle.
  void (*copy)(Storage *copy, const Storage *source);
} DeferralMethods;

struct Deferral {
  Pending pending;
  Storage *target;
  const DeferralMethods *methods;
  Reading readings[MOST_SOURCES];
  Deferral *next, **link; // Its place in a list, which it leaves when it is filled or dies.
};

// Returns `size` zeroed bytes that start with a Deferral. They belong to `target`, which must lack memory. If it has
// a deferral already, that and its readers move to a new storage of the pool's, which is written to `former`.
void *deferral_new(Storage *target, size_t size, const DeferralMethods *methods, Storage **former);

// A source has a block of the allocator's, or is deferred: the owner of borrowed memory knows nothing of readers.
static inline bool can_be_source(const Storage *storage) { return storage->block || storage_lacks_memory(storage); }
void deferral_set_source(Deferral *deferral, int position, Storage *source);

void deferral_enlist(Deferral *deferral, Deferral **list);

// Gives the target the memory of `values`, and ends the deferral. The caller must hold a reference to the target.
void deferral_settle(Deferral *deferral, Storage *values);

// NULL unless it is still to be filled.
static inline Deferral *storage_deferral(const Storage *storage) {
  return storage_lacks_memory(storage) ? (Deferral *)storage->pending : NULL;
}

// As storage_wait, but it leaves work in the background alone.
static inline void storage_fill(Storage *storage) {
  if (storage_lacks_memory(storage)) {
    storage_wait(storage);
  }
}

void storage_dismiss_readers(Storage *storage);

// Before a write: fills the storage, sees that nothing is still to be worked out from it, and drops its conversions.
static inline void storage_fill_readers(Storage *storage) {
  if (storage->conversions) {
    ASSIGN(storage->conversions, NULL);
  }
  storage_fill(storage);
  if (storage->readers) {
    storage_dismiss_readers(storage);
  }
}

#endif
