#include "core/deferral.h"

#include <stdlib.h>

static void leave_sources(Deferral *deferral) {
  while (deferral->source_count > 0) {
    Reading *reading = &deferral->readings[--deferral->source_count];
    *reading->link = reading->next;
    if (reading->next) {
      reading->next->link = reading->link;
    }
    release(reading->source);
  }
}

static void deferral_destroy(void *self) {
  leave_sources(self);
  free(self);
}

static void fill_target(Pending *pending) {
  Deferral *deferral = (Deferral *)pending;
  deferral->fill(deferral);
  leave_sources(deferral);
}

void *deferral_new(Storage *target, size_t size, void (*fill)(const Deferral *self)) {
  // It leaves the pool at once, so that it cannot stay in a list of readers after its target is gone.
  size_t mark = pool_mark();
  Deferral *deferral = object_new(size, deferral_destroy);
  deferral->pending.wait = fill_target;
  deferral->target = target;
  deferral->fill = fill;
  target->pending = retain(deferral);
  pool_drain(mark);
  return deferral;
}

void deferral_add_source(Deferral *deferral, Storage *source) {
  storage_fill(source);
  REQUIRE(deferral->source_count < MOST_SOURCES, "a deferred tensor has too many sources");
  Reading *reading = &deferral->readings[deferral->source_count++];
  *reading = (Reading){retain(source), deferral->target, source->readers, &source->readers};
  if (reading->next) {
    reading->next->link = &reading->next;
  }
  source->readers = reading;
}

const Deferral *storage_deferral(const Storage *storage) {
  return storage->pending && storage->pending->wait == fill_target ? (const Deferral *)storage->pending : NULL;
}
