// A storage whose values are worked out only when someone needs them, and often never.
//
// A deferral is its storage's pending work, so whatever waits for the storage fills it. Its invariants:
//
//   - The memory is there from the start, so filling needs none, and addresses never change.
//   - It keeps its sources alive, and they are filled. Whatever writes to a storage that others can see calls
//     storage_fill_readers first: tensor_begin_change, run_map and run_copy do.
//   - Filling is no change in place: it counts no version, and nobody can tell when it happened.
//   - Every tensor on a deferred storage is the same window on it, since making a view fills it.
//   - An operator sees a deferred argument only with OP_TAKES_DEFERRED, a deferred gradient only with
//     OP_TAKES_DEFERRED_GRAD, and a deferred result only from OP_DEFERRING.
#ifndef DDP_CORE_DEFERRAL_H
#define DDP_CORE_DEFERRAL_H

#include "core/storage.h"

enum { MOST_SOURCES = 8 };

// An entry in a source's list of readers.
typedef struct Reading {
  Storage *source; // Owned.
  Storage *reader;
  struct Reading *next, **link;
} Reading;

typedef struct Deferral {
  Pending pending;
  Storage *target;
  void (*fill)(const struct Deferral *self); // Must not fail.
  int source_count;
  Reading readings[MOST_SOURCES];
} Deferral;

// Returns `size` zeroed bytes that start with a Deferral. They belong to `target`, which must be new.
void *deferral_new(Storage *target, size_t size, void (*fill)(const Deferral *self));

void deferral_add_source(Deferral *deferral, Storage *source);

// NULL unless it is still to be filled.
const Deferral *storage_deferral(const Storage *storage);

// As storage_wait, but it leaves work in the background alone.
static inline void storage_fill(Storage *storage) {
  if (storage->pending && storage_deferral(storage)) {
    storage_wait(storage);
  }
}

// Fills the storage, and all that are to be worked out from it.
static inline void storage_fill_readers(Storage *storage) {
  storage_fill(storage);
  while (storage->readers) {
    storage_wait(storage->readers->reader);
  }
}

#endif
