#include "distributed/sharding/use_order.h"

#include "distributed/digest.h"

enum { SLOTS = 1 << 14 };

// By the hash of the earlier use. A collision only loses a prediction.
static struct {
  uint64_t key;
  Use next;
} successors[SLOTS];

static Use latest;

Use use_after(Use before, uint64_t id, DType dtype, bool in_backward) {
  return (Use){hash_mix(hash_mix(hash_mix(0, before.id), id), 2 * (uint64_t)dtype + in_backward) | 1, id, dtype};
}

Use latest_use(void) { return latest; }

void note_use(Use use) {
  successors[(latest.key >> 1) % SLOTS].key = latest.key;
  successors[(latest.key >> 1) % SLOTS].next = use;
  latest = use;
}

Use predicted_after(Use use) {
  size_t slot = (use.key >> 1) % SLOTS;
  return successors[slot].key == use.key ? successors[slot].next : (Use){0};
}

void restart_uses(void) {
  if (latest.key) {
    note_use((Use){0});
  }
}
