#include "core/allocator.h"

#include "core/arena.h"
#include "core/host_capacity.h"
#include "core/host_memory.h"
#include "core/object.h"

enum {
  MEGABYTE = 1 << 20,
  SMALL_CLASS_COUNT = 7 * CLASSES_PER_DOUBLING, // Up to 32 KB.
  LARGE_UNIT_BYTES = 4096,
  RECORD_BYTES = 1024, // About what the records of a tensor and of its step take, which dwarfs a small one.
  TURNOVERS_PER_PERIOD = 32,
  TAKEN_PER_TRIMMED_BYTE = 32,
};

typedef struct Cache {
  ddp_memory_stats stats; // But for the reserved bytes, which the arena counts.
  int64_t limit, blocks_in_use;
  int64_t until_collection; // Counts down the bytes that are taken.
  int64_t period_peak;      // Of the allocated bytes, in this period.
  Block *small_blocks[SMALL_CLASS_COUNT];

  // A period lasts until many times the reserved bytes have been taken, and so for several steps of any training loop.
  int64_t last_period_peak, taken_in_period;
  int64_t collection_interval;
  int64_t most_live;    // The greatest burden that a full collection has left.
  int64_t trimmed_peak; // The greatest peak that make_room has seen.
  int64_t trim_budget;  // How much may go back to the host within the allowance. It will have to be cleared again.
  Arena arena;
} Cache;

static Cache *caches[1 + MAX_GPUS];
static bool collection_due;
static int64_t collection_count;

static int64_t larger(int64_t first, int64_t second) { return first > second ? first : second; }
static int64_t smaller(int64_t first, int64_t second) { return first < second ? first : second; }
static int64_t rounded_up(int64_t bytes, int64_t power_of_two) { return (bytes + power_of_two - 1) & -power_of_two; }

static void plan_collection(Cache *cache, int interval) {
  // A GPU fills memory far faster than the host can collect, and has no cache to keep warm.
  int64_t least = cache->arena.device == DEVICE_CPU ? 0 : smaller(cache->limit / 256, 256LL * MEGABYTE);
  int64_t garbage = larger(4LL * MEGABYTE + cache->stats.allocated_bytes / 128, least) * interval;
  int64_t room = larger((cache->limit - cache->stats.allocated_bytes) / 2, MEGABYTE);
  garbage = smaller(garbage, smaller(room, 1024LL * MEGABYTE));
  int64_t taken = cache->collection_interval - cache->until_collection;
  cache->taken_in_period += taken;
  cache->trim_budget += taken / TAKEN_PER_TRIMMED_BYTE;
  cache->collection_interval = cache->until_collection = garbage;
}

void allocator_add_device(Device device, const MemorySource *source, int64_t capacity_bytes) {
  Cache *cache = checked_calloc(1, sizeof *cache);
  cache->arena.device = device;
  cache->arena.source = *source;
  cache->limit = capacity_bytes;
  plan_collection(cache, 1);
  caches[1 + device] = cache;
}

static Cache *cache_for(Device device) {
  REQUIRE(device != DEVICE_META, "the device meta has no memory");
  if (!caches[1 + device]) {
    REQUIRE(device == DEVICE_CPU, "%s is not in use", device_name(device));
    allocator_add_device(device, &host_memory, host_capacity_bytes());
  }
  return caches[1 + device];
}

static void merge_small_blocks(Cache *cache) {
  for (int index = 0; index < SMALL_CLASS_COUNT; index++) {
    while (cache->small_blocks[index]) {
      Block *block = cache->small_blocks[index];
      cache->small_blocks[index] = block->next;
      heap_give_back(&cache->arena.small, block);
    }
  }
}

static void empty(Cache *cache) {
  merge_small_blocks(cache);
  arena_trim(&cache->arena, 0);
}

// The most that a device keeps for blocks that have lately taken this much at once. The rest is the gaps between them.
static int64_t allowance_for(const Cache *cache, int64_t peak_bytes) {
  return smaller(peak_bytes + peak_bytes / 8 + 16LL * MEGABYTE, cache->limit);
}

// Gives back free memory that is of no use to a block of `bytes`, before `added_bytes` are reserved for it.
static void make_room(Cache *cache, int64_t bytes, int64_t added_bytes) {
  int64_t peak = larger(larger(cache->period_peak, cache->last_period_peak), cache->stats.allocated_bytes + bytes);
  int64_t growth = larger(peak - cache->trimmed_peak, 0), reserved = cache->arena.reserved_bytes;
  cache->trimmed_peak += growth;
  int64_t ceiling = allowance_for(cache, peak) - added_bytes;
  if (cache->arena.device == DEVICE_CPU) {
    cache->trim_budget = smaller(cache->trim_budget + growth, peak);
    ceiling = smaller(ceiling, larger(peak + peak / 32 + PAGE_BYTES - added_bytes, reserved - cache->trim_budget));
  } else if (growth == 0) {
    // Freeing a GPU's memory waits for the device, so there it is done only while the need still grows.
    ceiling = cache->limit - added_bytes;
  }
  if (reserved > ceiling) {
    arena_trim(&cache->arena, ceiling);
    cache->trim_budget = larger(cache->trim_budget - (reserved - cache->arena.reserved_bytes), 0);
  }
}

static const char *advice = "";

void allocator_set_advice(const char *text) { advice = text; }

_Noreturn static void fail_out_of_memory(const Cache *cache, int64_t bytes, const char *reason) {
  fail_with(DDP_OUT_OF_MEMORY,
            "%s%sout of memory on %s: cannot allocate %.6g MB with %.1f MB in use, %s; "
            "use a smaller batch or model, or keep fewer tensors%s",
            modes.subject ? modes.subject : "", modes.subject ? ": " : "", device_name(cache->arena.device),
            (double)bytes / MEGABYTE, (double)cache->stats.allocated_bytes / MEGABYTE, reason, advice);
}

static void require_room(const Cache *cache, int64_t bytes) {
  if (bytes > cache->limit - cache->stats.allocated_bytes || bytes > INT64_MAX / 4) {
    fail_out_of_memory(cache, bytes, pool_format("of at most %.1f MB", (double)cache->limit / MEGABYTE));
  }
}

void allocator_require_room(Device device, int64_t bytes) { require_room(cache_for(device), bytes); }

// NULL if the source has no room.
static Block *try_to_cut(Cache *cache, BlockHeap *heap, int64_t extent) {
  Arena *arena = &cache->arena;
  Block *block = heap_take(heap, extent);
  if (!block && heap == &arena->small) {
    merge_small_blocks(cache);
    block = heap_take(heap, extent);
  }
  bool is_hit = block != NULL;
  if (!block) {
    make_room(cache, extent, extent);
    block = arena_grow(arena, heap, extent) ? heap_take(heap, extent) : NULL;
  }
  int64_t uncommitted_bytes = block ? arena_uncommitted_bytes(arena, block) : 0;
  if (uncommitted_bytes > 0) {
    make_room(cache, extent, uncommitted_bytes);
    if (!arena_commit(arena, block)) {
      heap_give_back(heap, block);
      return NULL;
    }
  }
  cache->stats.cache_hits += is_hit && uncommitted_bytes == 0;
  cache->stats.peak_reserved_bytes = larger(cache->stats.peak_reserved_bytes, arena->reserved_bytes);
  return block;
}

__attribute__((noinline)) static Block *cut_block(Cache *cache, int64_t bytes, int size_class) {
  Arena *arena = &cache->arena;
  BlockHeap *heap = size_class < SMALL_CLASS_COUNT ? &arena->small : &arena->large;
  // A checker of accesses needs a gap to notice an overrun.
  int64_t extent = bytes + (arena->source.set_bounds ? arena->source.alignment : 0);
  Block *block = try_to_cut(cache, heap, extent);
  if (!block) {
    empty(cache);
    block = try_to_cut(cache, heap, extent);
  }
  if (!block) {
    empty(cache);
    fail_out_of_memory(cache, bytes, "as the system grants no more, with what other ranks and programs hold");
  }
  block->bytes = bytes;
  block->size_class = size_class;
  return block;
}

Block *allocator_take(Device device, int64_t bytes) {
  Cache *cache = cache_for(device);
  const MemorySource *source = &cache->arena.source;
  ddp_memory_stats *stats = &cache->stats;
  require_room(cache, bytes);
  int64_t class_bytes = 0;
  int index = size_class_of(rounded_up(larger(bytes, 1), source->alignment), &class_bytes);
  Block *block = index < SMALL_CLASS_COUNT ? cache->small_blocks[index] : NULL;
  if (block) {
    cache->small_blocks[index] = block->next;
    stats->cache_hits++;
  } else {
    block = cut_block(cache, index < SMALL_CLASS_COUNT ? class_bytes : rounded_up(bytes, LARGE_UNIT_BYTES), index);
  }
  if (source->set_bounds) {
    source->set_bounds(device, block->data, (size_t)block->extent, (size_t)bytes);
  }
  stats->allocations++;
  stats->allocated_bytes += block->bytes;
  if (stats->allocated_bytes > cache->period_peak) {
    cache->period_peak = stats->allocated_bytes;
  }
  if (stats->allocated_bytes > stats->peak_allocated_bytes) {
    stats->peak_allocated_bytes = stats->allocated_bytes;
  }
  cache->blocks_in_use++;
  cache->until_collection -= block->bytes;
  collection_due |= cache->until_collection < 0;
  return block;
}

void allocator_give_back(Block *block) {
  Cache *cache = caches[1 + block->device];
  if (cache->arena.source.set_bounds) {
    cache->arena.source.set_bounds(block->device, block->data, (size_t)block->extent, 0);
  }
  cache->stats.allocated_bytes -= block->bytes;
  cache->blocks_in_use--;
  if (block->size_class < SMALL_CLASS_COUNT) {
    block->next = cache->small_blocks[block->size_class];
    cache->small_blocks[block->size_class] = block;
  } else {
    heap_give_back(&cache->arena.large, block);
  }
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
  plan_collection(cache, 1);
  if (device == DEVICE_CPU) {
    host_memory_stop_checking();
  }
}

ddp_memory_stats allocator_statistics(Device device) {
  const Cache *cache = cache_for(device);
  ddp_memory_stats stats = cache->stats;
  stats.reserved_bytes = cache->arena.reserved_bytes;
  return stats;
}

bool *allocator_collection_flag(void) { return &collection_due; }

static int64_t burden_of(const Cache *cache) {
  return cache->stats.allocated_bytes + cache->blocks_in_use * RECORD_BYTES;
}

static void start_period(Cache *cache) {
  cache->last_period_peak = cache->period_peak;
  cache->period_peak = cache->stats.allocated_bytes;
  cache->taken_in_period = 0;
}

// So that the host gets back what an earlier phase of the script needed.
static void end_period_if_over(Cache *cache) {
  if (cache->taken_in_period / TURNOVERS_PER_PERIOD > cache->arena.reserved_bytes) {
    start_period(cache);
    cache->most_live = smaller(cache->most_live, cache->last_period_peak + cache->blocks_in_use * RECORD_BYTES);
    int64_t allowance = allowance_for(cache, cache->last_period_peak);
    if (cache->arena.device == DEVICE_CPU && cache->arena.reserved_bytes > allowance) {
      merge_small_blocks(cache);
      arena_trim(&cache->arena, allowance);
    }
  }
}

int64_t allocator_collection_count(void) { return collection_count; }

int64_t allocator_note_collection(bool was_full, int interval) {
  int64_t growth = 0;
  collection_due = false;
  collection_count++;
  for (int index = 0; index <= MAX_GPUS; index++) {
    Cache *cache = caches[index];
    if (cache) {
      plan_collection(cache, interval);
      end_period_if_over(cache);
      cache->most_live = was_full ? larger(cache->most_live, burden_of(cache)) : cache->most_live;
      growth = larger(growth, burden_of(cache) - cache->most_live - cache->most_live / 32 - 8LL * MEGABYTE);
    }
  }
  return growth;
}

void allocator_empty_cache(void) {
  object_drop_spares();
  for (int index = 0; index <= MAX_GPUS; index++) {
    Cache *cache = caches[index];
    if (cache) {
      empty(cache);
      start_period(cache);
      cache->last_period_peak = cache->trimmed_peak = 0;
      cache->most_live = smaller(cache->most_live, burden_of(cache));
    }
  }
}
