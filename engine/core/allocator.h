// The caching allocator, one for each device.
//
// A block is cut from the free one that fits best, and merges with its free neighbours when it comes back (arena.h).
// Small blocks first wait in a list for their size class, which makes them a few instructions each. A block can be used
// again at once. On a GPU that is safe because all kernels run on one stream; work on another stream must keep its
// storage alive until that stream has been joined.
//
// The allocator also says when the owner of the tensors should look for dead ones: see ddp_memory_collected.
#ifndef DDP_CORE_ALLOCATOR_H
#define DDP_CORE_ALLOCATOR_H

#include "core/block_heap.h"
#include "core/device.h"
#include "core/memory_source.h"
#include "ddp.h"

// The host's allocator is always there.
void allocator_add_device(Device device, const MemorySource *source, int64_t capacity_bytes);

// Fails with DDP_OUT_OF_MEMORY.
Block *allocator_take(Device device, int64_t bytes);
void allocator_give_back(Block *block);

// Fails as allocator_take would if these bytes are beyond the limit, but takes none.
void allocator_require_room(Device device, int64_t bytes);

void allocator_set_limit(Device device, int64_t bytes);

// Lasting text for the end of the message that memory has run out.
void allocator_set_advice(const char *text);

ddp_memory_stats allocator_statistics(Device device);

void allocator_empty_cache(void);

bool *allocator_collection_flag(void);
int64_t allocator_note_collection(bool was_full, int interval);
int64_t allocator_collection_count(void);

// Device memory that the pool frees.
void *allocator_scratch(Device device, int64_t bytes);

#endif
