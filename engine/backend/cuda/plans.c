#include "backend/cuda/plans.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/runtime.h"

static size_t first_slot(const int64_t *key, size_t bytes) {
  uint64_t hash = 0;
  for (size_t i = 0; i < bytes / sizeof *key; i++) {
    hash = (hash + (uint64_t)key[i]) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32;
  }
  return hash % PLAN_SLOTS;
}

static void forget_all(PlanCache *cache) {
  for (int slot = 0; slot < PLAN_SLOTS; slot++) {
    if (cache->slots[slot]) {
      cache->release(cache->slots[slot]);
      free(cache->slots[slot]);
      cache->slots[slot] = NULL;
    }
  }
  cache->count = 0;
}

void *plan_for(PlanCache *cache, const void *key) {
  size_t slot = first_slot(key, cache->key_bytes);
  for (; cache->slots[slot]; slot = (slot + 1) % PLAN_SLOTS) {
    if (memcmp(cache->slots[slot], key, cache->key_bytes) == 0) {
      return cache->slots[slot];
    }
  }
  if (cache->count == PLAN_SLOTS / 2) {
    forget_all(cache);
    slot = first_slot(key, cache->key_bytes);
  }
  void *plan = calloc(1, cache->plan_bytes);
  if (!plan) {
    cuda_fail("out of host memory");
  }
  cache->count++;
  cache->slots[slot] = memcpy(plan, key, cache->key_bytes);
  return plan;
}
