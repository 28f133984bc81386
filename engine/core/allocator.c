#include "core/allocator.h"

#include <stdlib.h>

#include "core/host_memory.h"
#include "core/object.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(data, bytes) ((void)(data), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(data, bytes) ((void)(data), (void)(bytes))
#endif

enum {
  MEGABYTE = 1 << 20,
  SMALLEST_BYTES = 64,
  CLASSES_PER_DOUBLING = 8,
  CLASS_COUNT = 64 * CLASSES_PER_DOUBLING,
  HOST_GARBAGE_BYTES = 32 * MEGABYTE,
  MOST_GPU_GARBAGE_BYTES = 1024 * MEGABYTE, // Until the cache holds it all, each step waits for new blocks.
  GARBAGE_PER_HEAP_BYTE = 8,                // Keeps the time spent collecting a small share, however large Lua's heap.
  RECORD_BYTES = 1024, // About what the records of a tensor and of its step take, which dwarfs a small one.
  HOST_SPARE_BYTES = 32 * MEGABYTE,
  COLLECTIONS_UNTIL_STALE = 32,
};

typedef struct Cache {
  Device device;
  MemorySource source;
  int64_t limit;
  int64_t collect_at, blocks_in_use;
  ddp_memory_stats stats;
  Block *free_blocks[CLASS_COUNT]; // Each list runs from the newest to the oldest.
} Cache;

static Cache *caches[1 + MAX_GPUS];
static uint64_t frees;
static bool collection_due;

static int64_t burden_of(const Cache *cache) {
  return cache->stats.allocated_bytes + cache->blocks_in_use * RECORD_BYTES;
}

static void plan_collection(Cache *cache, int64_t heap_bytes) {
  int64_t live = cache->stats.allocated_bytes;
  // A GPU fills memory far faster than the host can collect, and has no cache to keep warm.
  int64_t garbage = cache->device == DEVICE_CPU ? HOST_GARBAGE_BYTES : cache->limit / 16;
  garbage = garbage < MOST_GPU_GARBAGE_BYTES ? garbage : MOST_GPU_GARBAGE_BYTES;
  garbage += live / 8 + GARBAGE_PER_HEAP_BYTE * heap_bytes;
  int64_t room = (cache->limit - live) / 2;
  cache->collect_at = burden_of(cache) + (garbage < room || room < MEGABYTE ? garbage : room);
}

void allocator_add_device(Device device, const MemorySource *source, int64_t capacity_bytes) {
  Cache *cache = checked_calloc(1, sizeof *cache);
  cache->device = device;
  cache->source = *source;
  cache->limit = capacity_bytes;
  plan_collection(cache, 0);
  caches[1 + device] = cache;
}

static Cache *cache_for(Device device) {
  if (!caches[1 + device]) {
    REQUIRE(device == DEVICE_CPU, "%s is not in use", device_name(device));
    allocator_add_device(device, &host_memory, host_memory_capacity());
  }
  return caches[1 + device];
}

static int size_class(int64_t bytes, int64_t *class_bytes) {
  uint64_t units = bytes > 0 ? (uint64_t)(bytes - 1) / SMALLEST_BYTES : 0;
  int shift = units < CLASSES_PER_DOUBLING ? 0 : 60 - __builtin_clzll(units);
  *class_bytes = (int64_t)(((units >> shift) + 1) << shift) * SMALLEST_BYTES;
  return shift * CLASSES_PER_DOUBLING + (int)(units >> shift);
}

static void drop_blocks_freed_before(Cache *cache, uint64_t moment) {
  for (int index = 0; index < CLASS_COUNT; index++) {
    Block **link = &cache->free_blocks[index];
    while (*link && (*link)->freed_at >= moment) {
      link = &(*link)->next;
    }
    while (*link) {
      Block *block = *link;
      *link = block->next;
      cache->stats.reserved_bytes -= block->bytes;
      if (cache->device == DEVICE_CPU) {
        ASAN_UNPOISON_MEMORY_REGION(block->data, block->bytes);
      }
      cache->source.free(cache->device, block->data, (size_t)block->bytes);
      free(block);
    }
  }
}

// Drops the oldest blocks, so that sizes which keep changing do not pile up.
static void trim_to(Cache *cache, int64_t reserved_bytes) {
  for (uint64_t age = frees / 2; cache->stats.reserved_bytes > reserved_bytes; age /= 2) {
    drop_blocks_freed_before(cache, frees - age);
    if (age == 0) {
      break;
    }
  }
}

_Noreturn static void fail_out_of_memory(const Cache *cache, int64_t bytes) {
  fail_with(DDP_OUT_OF_MEMORY,
            "%s%sout of memory on %s: cannot allocate %.6g MB with %.1f MB in use, of at most %.1f MB; "
            "use a smaller batch or model, or keep fewer tensors",
            modes.subject ? modes.subject : "", modes.subject ? ": " : "", device_name(cache->device),
            (double)bytes / MEGABYTE, (double)cache->stats.allocated_bytes / MEGABYTE, (double)cache->limit / MEGABYTE);
}

static Block *reserve_block(Cache *cache, int index, int64_t bytes) {
  ddp_memory_stats *stats = &cache->stats;
  int64_t ceiling = cache->limit - bytes;
  // Freeing GPU memory waits for the device, so there it is put off until memory is short.
  int64_t modest = stats->peak_allocated_bytes + stats->peak_allocated_bytes / 2 + HOST_SPARE_BYTES;
  trim_to(cache, cache->device == DEVICE_CPU && modest < ceiling ? modest : ceiling);

  Block *block = checked_calloc(1, sizeof *block);
  void *data = cache->source.allocate(cache->device, (size_t)bytes);
  if (!data) {
    trim_to(cache, 0);
    data = cache->source.allocate(cache->device, (size_t)bytes);
  }
  if (!data) {
    free(block);
    fail_out_of_memory(cache, bytes);
  }
  *block = (Block){.data = data, .bytes = bytes, .device = cache->device, .size_class = index};
  stats->reserved_bytes += bytes;
  if (stats->reserved_bytes > stats->peak_reserved_bytes) {
    stats->peak_reserved_bytes = stats->reserved_bytes;
  }
  return block;
}

void allocator_require_room(Device device, int64_t bytes) {
  const Cache *cache = cache_for(device);
  if (bytes > cache->limit - cache->stats.allocated_bytes || bytes > INT64_MAX / 4) {
    fail_out_of_memory(cache, bytes);
  }
}

Block *allocator_take(Device device, int64_t bytes) {
  allocator_require_room(device, bytes);
  Cache *cache = cache_for(device);
  ddp_memory_stats *stats = &cache->stats;
  int64_t class_bytes = 0;
  int index = size_class(bytes, &class_bytes);
  Block *block = cache->free_blocks[index];
  if (block) {
    cache->free_blocks[index] = block->next;
    stats->cache_hits++;
  } else {
    block = reserve_block(cache, index, class_bytes);
  }
  if (device == DEVICE_CPU) {
    ASAN_POISON_MEMORY_REGION(block->data, block->bytes);
    ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
  }
  stats->allocations++;
  stats->allocated_bytes += block->bytes;
  if (stats->allocated_bytes > stats->peak_allocated_bytes) {
    stats->peak_allocated_bytes = stats->allocated_bytes;
  }
  cache->blocks_in_use++;
  collection_due |= burden_of(cache) > cache->collect_at;
  return block;
}

void allocator_give_back(Block *block) {
  Cache *cache = caches[1 + block->device];
  if (block->device == DEVICE_CPU) {
    ASAN_POISON_MEMORY_REGION(block->data, block->bytes);
  }
  cache->stats.allocated_bytes -= block->bytes;
  cache->blocks_in_use--;
  block->freed_at = frees++;
  block->next = cache->free_blocks[block->size_class];
  cache->free_blocks[block->size_class] = block;
}

static void give_back_scratch(void *block) { allocator_give_back(block); }

void *allocator_scratch(Device device, int64_t bytes) {
  Block *block = allocator_take(device, bytes);
  pool_defer(give_back_scratch, block);
  return block->data;
}

void allocator_set_limit(Device device, int64_t bytes) {
  Cache *cache = cache_for(device);
  cache->limit = bytes;
  plan_collection(cache, 0);
}

ddp_memory_stats allocator_statistics(Device device) { return cache_for(device)->stats; }

const bool *allocator_collection_flag(void) { return &collection_due; }

void allocator_note_collection(int64_t heap_bytes) {
  static uint64_t collections, stale_before;
  collection_due = false;
  for (int index = 0; index <= MAX_GPUS; index++) {
    if (caches[index]) {
      plan_collection(caches[index], heap_bytes);
    }
  }
  if (++collections % COLLECTIONS_UNTIL_STALE == 0 && caches[0]) {
    drop_blocks_freed_before(caches[0], stale_before);
    stale_before = frees;
  }
}

void allocator_empty_cache(void) {
  object_drop_spares();
  for (int index = 0; index <= MAX_GPUS; index++) {
    if (caches[index]) {
      drop_blocks_freed_before(caches[index], frees);
    }
  }
}
