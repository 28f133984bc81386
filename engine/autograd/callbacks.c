#include "autograd/callbacks.h"

#include <stdlib.h>

static int64_t *retired;
static size_t count, capacity;

void callback_retire(int64_t callback) {
  if (count == capacity) {
    int64_t *grown = reallocarray(retired, 2 * capacity + 64, sizeof *retired);
    if (!grown) {
      return; // The caller merely keeps a function that it could have dropped.
    }
    retired = grown;
    capacity = 2 * capacity + 64;
  }
  retired[count++] = callback;
}

int64_t callback_take_retired(void) { return count ? retired[--count] : 0; }
