#include "kernels/cpu/thread_scratch.h"

#include <pthread.h>
#include <stdlib.h>

#include "kernels/cpu/prefetch.h"

// Only the pages that are used take memory, so it is asked for in large steps.
enum { STEP_BYTES = 512 * 1024 };

static pthread_key_t key; // Its value is a thread's scratch.
static bool has_key;
static _Thread_local size_t scratch_bytes;

__attribute__((constructor)) static void make_key(void) { has_key = pthread_key_create(&key, free) == 0; }

char *thread_scratch(size_t bytes) {
  if (!has_key) {
    return NULL;
  }
  char *scratch = pthread_getspecific(key);
  if (scratch && bytes <= scratch_bytes) {
    return scratch;
  }
  size_t wanted = (bytes / STEP_BYTES + 1) * STEP_BYTES;
  char *larger = aligned_alloc(CACHE_LINE_BYTES, wanted);
  if (!larger || pthread_setspecific(key, larger) != 0) {
    free(larger);
    return NULL;
  }
  free(scratch);
  scratch_bytes = wanted;
  return larger;
}
