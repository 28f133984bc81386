// Remembers what a library needs for one geometry, since its descriptors and heuristics cost more than the call.
#ifndef DDP_BACKEND_CUDA_PLANS_H
#define DDP_BACKEND_CUDA_PLANS_H

#include <stddef.h>
#include <stdint.h>

enum { PLAN_SLOTS = 4096 };

typedef struct PlanCache {
  size_t key_bytes, plan_bytes; // A plan starts with its key, which holds only int64_t fields.
  void (*release)(void *plan);  // Frees what a plan holds, however little of it was made.
  int count;
  void *slots[PLAN_SLOTS];
} PlanCache;

// The plan with this key, or a new one that is zero beyond its key. It lasts until the next call.
void *plan_for(PlanCache *cache, const void *key);

#endif
