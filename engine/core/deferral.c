#include "core/deferral.h"

static void stop_reading(Reading *reading) {
  *reading->link = reading->next;
  if (reading->next) {
    reading->next->link = reading->link;
  }
  reading->source->reader_count--;
  ASSIGN(reading->source, NULL);
}

static void start_reading(Reading *reading, Storage *reader, Storage *source) {
  *reading = (Reading){retain(source), reader, source->readers, &source->readers};
  if (reading->next) {
    reading->next->link = &reading->next;
  }
  source->readers = reading;
  source->reader_count++;
}

static void leave_lists(Deferral *deferral) {
  if (deferral->link) {
    *deferral->link = deferral->next;
    if (deferral->next) {
      deferral->next->link = deferral->link;
    }
    deferral->link = NULL;
  }
  for (int i = 0; i < MOST_SOURCES; i++) {
    if (deferral->readings[i].source) {
      stop_reading(&deferral->readings[i]);
    }
  }
}

static void deferral_destroy(void *self) {
  leave_lists(self);
  object_free(self);
}

static void fill_target(Pending *pending) {
  Deferral *deferral = (Deferral *)pending;
  size_t mark = pool_mark();
  deferral->methods->fill(deferral);
  pool_drain(mark);
}

static void move_readers(Storage *from, Storage *to) {
  while (from->readers) {
    Reading *reading = from->readers;
    stop_reading(reading);
    start_reading(reading, reading->reader, to);
  }
}

static void move_deferral(Storage *from, Storage *to) {
  Deferral *deferral = storage_deferral(from);
  deferral->target = to;
  for (int i = 0; i < MOST_SOURCES; i++) {
    deferral->readings[i].reader = to;
  }
  to->pending = from->pending;
  move_readers(from, to);
}

void *deferral_new(Storage *target, size_t size, const DeferralMethods *methods, Storage **former) {
  *former = target->pending ? storage_without_memory(target->device, target->bytes) : NULL;
  // It leaves the pool at once, so that it cannot stay in a list after its target is gone.
  size_t mark = pool_mark();
  Deferral *deferral = object_new(size, deferral_destroy);
  if (*former) {
    move_deferral(target, *former);
  }
  deferral->pending.wait = fill_target;
  deferral->target = target;
  deferral->methods = methods;
  target->pending = retain(deferral);
  pool_drain(mark);
  return deferral;
}

void deferral_set_source(Deferral *deferral, int position, Storage *source) {
  start_reading(&deferral->readings[position], deferral->target, source);
}

void deferral_enlist(Deferral *deferral, Deferral **list) {
  deferral->next = *list;
  deferral->link = list;
  if (deferral->next) {
    deferral->next->link = &deferral->next;
  }
  *list = deferral;
}

void deferral_settle(Deferral *deferral, Storage *values) {
  Storage *target = deferral->target;
  storage_take_memory(target, values);
  leave_lists(deferral);
  ASSIGN(target->pending, NULL);
}

// Most readers are dead, but not yet collected. So where a copy is less than they are, they read that instead.
void storage_dismiss_readers(Storage *storage) {
  int64_t reader_bytes = 0;
  for (const Reading *reading = storage->readers; reading && reader_bytes < storage->bytes; reading = reading->next) {
    reader_bytes += reading->reader->bytes;
  }
  size_t mark = pool_mark();
  if (storage->readers && reader_bytes >= storage->bytes) {
    Storage *copy = storage_new(storage->device, storage->bytes);
    storage_deferral(storage->readers->reader)->methods->copy(copy, storage);
    move_readers(storage, copy);
  }
  while (storage->readers) {
    storage_wait(pool_adopt(retain(storage->readers->reader)));
  }
  pool_drain(mark);
}
