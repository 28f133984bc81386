// The gathered parameters that were used last, or were fetched ahead. Ranks need not hold the same ones.
#ifndef DDP_DISTRIBUTED_SHARDING_GATHER_CACHE_H
#define DDP_DISTRIBUTED_SHARDING_GATHER_CACHE_H

#include "core/shard.h"

// Whether `whole` was gathered from this very window, as it now is.
bool is_gathered_from(const Tensor *whole, const Tensor *shard, DType dtype);

// NULL if it is not there. A hit counts as the latest use, and the pool holds it.
Tensor *gather_cache_find(const Tensor *shard, DType dtype);
void gather_cache_add(Tensor *whole);

// Drops what is out of date, and then the least recently used, until at most so many bytes are left.
void gather_cache_trim(int64_t bytes);

void gather_cache_drop(const Tensor *shard);

#endif
