#include "core/object.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Noreturn static void fail_for_memory(size_t count, size_t size) {
  fail_with(DDP_OUT_OF_MEMORY, "out of memory on cpu: cannot allocate %zu items of %zu bytes", count, size);
}

void *checked_calloc(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size ? size : 1);
  if (!memory) {
    fail_for_memory(count, size);
  }
  return memory;
}

void *checked_realloc(void *memory, size_t count, size_t size) {
  void *resized = reallocarray(memory, count ? count : 1, size ? size : 1);
  if (!resized) {
    fail_for_memory(count, size);
  }
  return resized;
}

// Objects die by the thousand when Lua collects. malloc would merge their memory, and then cut it up again.
enum { SIZE_STEP = 32, SIZE_CLASSES = 64, MOST_SPARE_BYTES = 64 << 20 };
static Object *spares[SIZE_CLASSES];
static size_t spare_bytes;

void object_free(void *object) {
#ifndef __SANITIZE_ADDRESS__
  size_t steps = malloc_usable_size(object) / SIZE_STEP;
  if (steps < SIZE_CLASSES && spare_bytes < MOST_SPARE_BYTES) {
    ((Object *)object)->next_dead = spares[steps];
    spares[steps] = object;
    spare_bytes += steps * SIZE_STEP;
    return;
  }
#endif
  free(object);
}

void object_drop_spares(void) {
  for (int steps = 0; steps < SIZE_CLASSES; steps++) {
    while (spares[steps]) {
      Object *object = spares[steps];
      spares[steps] = object->next_dead;
      free(object);
    }
  }
  spare_bytes = 0;
}

static Object *take_memory(size_t size) {
  size_t steps = size / SIZE_STEP + (size % SIZE_STEP > 0);
  if (steps >= SIZE_CLASSES) {
    return malloc(size);
  }
  Object *object = spares[steps];
  if (!object) {
    return malloc(steps * SIZE_STEP);
  }
  spares[steps] = object->next_dead;
  spare_bytes -= steps * SIZE_STEP;
  // The next one may have left the cache long ago.
  for (size_t offset = 0; spares[steps] && offset < size; offset += 2 * SIZE_STEP) {
    __builtin_prefetch((char *)spares[steps] + offset, 1);
  }
  return object;
}

void *object_new(size_t size, void (*destroy)(void *self)) {
  Object *object = take_memory(size);
  if (!object) {
    fail_for_memory(1, size);
  }
  *object = (Object){.references = 1, .destroy = destroy};
  memset(object + 1, 0, size - sizeof *object);
  return pool_adopt(object);
}

// Dead objects queue up, because a long graph would overflow the stack if each destroyed the next.
void release(void *object) {
  static Object *dead;
  static bool destroying;
  Object *last = object;
  if (!last || --last->references > 0) {
    return;
  }
  last->next_dead = dead;
  dead = last;
  if (destroying) {
    return;
  }
  destroying = true;
  while (dead) {
    Object *next = dead;
    dead = next->next_dead;
    next->destroy(next);
  }
  destroying = false;
}

void *pool_adopt(void *object) {
  pool_defer(release, object);
  return object;
}

void *pool_allocate(size_t count, size_t size) {
  void *memory = checked_calloc(count, size);
  pool_defer(free, memory);
  return memory;
}

const char *pool_format(const char *format, ...) {
  char *text = NULL;
  va_list values;
  va_start(values, format);
  int length = vasprintf(&text, format, values);
  va_end(values);
  if (length < 0) {
    fail_for_memory(strlen(format), 1);
  }
  pool_defer(free, text);
  return text;
}
