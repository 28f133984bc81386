// The caching allocator, one for each device.
//
// Sizes are rounded up to classes an eighth apart, and a freed block is the first of its class to be used again,
// while it is still warm. On a GPU that is safe because all kernels run on one stream; work on another stream must
// keep its storage alive until that stream has been joined. Growth since the last garbage collection raises the
// flag that asks Lua for the next.
#ifndef DDP_CORE_ALLOCATOR_H
#define DDP_CORE_ALLOCATOR_H

#include "core/device.h"
#include "core/memory_source.h"
#include "ddp.h"

typedef struct Block {
  void *data;
  int64_t bytes;
  Device device;
  int size_class;
  uint64_t freed_at;
  struct Block *next;
} Block;

// The host's allocator is always there.
void allocator_add_device(Device device, const MemorySource *source, int64_t capacity_bytes);

// Fails with DDP_OUT_OF_MEMORY.
Block *allocator_take(Device device, int64_t bytes);
void allocator_give_back(Block *block);

// Fails as allocator_take would if these bytes are beyond the limit, but takes none.
void allocator_require_room(Device device, int64_t bytes);

void allocator_set_limit(Device device, int64_t bytes);
ddp_memory_stats allocator_statistics(Device device);

void allocator_empty_cache(void);

// The flag turns true when a garbage collection is due, and false when one is noted.
const bool *allocator_collection_flag(void);
void allocator_note_collection(int64_t heap_bytes);

// Device memory that the pool frees.
void *allocator_scratch(Device device, int64_t bytes);

#endif
