#include "distributed/sharding/retry.h"

uint64_t retry_spared_calls;
int retry_kept_count;

static Tensor **kept;
static int capacity, taken;

void retry_keep(Tensor *whole) {
  if (retry_kept_count == capacity) {
    kept = (Tensor **)checked_realloc((void *)kept, 2 * (size_t)capacity + 8, sizeof(Tensor *));
    capacity = 2 * capacity + 8;
  }
  kept[retry_kept_count++] = retain(whole);
  taken = retry_kept_count;
}

Tensor *retry_take(void) { return taken < retry_kept_count ? kept[taken++] : NULL; }

void retry_end_attempt(bool may_be_repeated) {
  taken = 0;
  while (!may_be_repeated && retry_kept_count > 0) {
    release(kept[--retry_kept_count]);
  }
}
