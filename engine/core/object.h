// Reference counts, and the pool that owns temporaries.
//
// A function that makes an object gives its one reference to the pool and returns a borrowed pointer. The pool is
// drained when the operator, backward step or public call around it ends, or fails. So formulas nest with no
// bookkeeping, and only a pointer that is stored for later needs retain and release. Counts are not atomic:
// objects belong to the main thread.
#ifndef DDP_CORE_OBJECT_H
#define DDP_CORE_OBJECT_H

#include <stddef.h>
#include <stdint.h>

#include "core/error.h"

// The first member of every counted struct.
typedef struct Object {
  union {
    intptr_t references;
    struct Object *next_dead;
  };
  void (*destroy)(void *self);
} Object;

// Returns `size` zeroed bytes that start with an Object, owned by the pool. `destroy` frees them last of all.
void *object_new(size_t size, void (*destroy)(void *self));

// As free, but it keeps the memory for the next object of that size.
void object_free(void *object);
void object_drop_spares(void);

// Both accept NULL.
static inline void *retain(void *object) {
  if (object) {
    ((Object *)object)->references++;
  }
  return object;
}
void release(void *object);

// Stores a reference to `object` in a pointer variable, and releases the one it held.
#define ASSIGN(place, object) \
  do { \
    void *replaced_ = (place); \
    (place) = retain(object); \
    release(replaced_); \
  } while (0)

// Gives one reference to the pool.
void *pool_adopt(void *object);

// Zeroed host memory, and formatted text, that the pool frees.
void *pool_allocate(size_t count, size_t size);
const char *pool_format(const char *format, ...) PRINTF_LIKE(1);

// As calloc and realloc, but they fail rather than return NULL.
void *checked_calloc(size_t count, size_t size);
void *checked_realloc(void *memory, size_t count, size_t size);

#endif
