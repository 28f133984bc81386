#include "kernels/cpu/thread_scratch.h"

#include <pthread.h>
#include <stdlib.h>

#include "kernels/cpu/prefetch.h"

// Only the pages that are used take memory, so it is asked for in large steps.
enum { STEP_BYTES = 512 * 1024 };

static pthread_key_t key; // Its value is a thread's room.
static bool has_key;
static _Thread_local size_t room_bytes;

__attribute__((constructor)) static void make_key(void) { has_key = pthread_key_create(&key, free) == 0; }

char *thread_room(size_t bytes) {
  if (!has_key) {
    return NULL;
  }
  char *room = pthread_getspecific(key);
  if (room && bytes <= room_bytes) {
    return room;
  }
  size_t wanted = (bytes / STEP_BYTES + 1) * STEP_BYTES;
  char *larger = aligned_alloc(CACHE_LINE_BYTES, wanted);
  if (!larger || pthread_setspecific(key, larger) != 0) {
    free(larger);
    return NULL;
  }
  free(room);
  room_bytes = wanted;
  return larger;
}
