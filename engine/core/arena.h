// The segments that a device's source has given, and the blocks in them.
//
// Small blocks have segments of their own, so that one which lives long cannot keep two large free blocks apart.
// Where the source commits page by page, every page that a block in use touches is committed, and any other may be
// given back. Elsewhere only a segment that is wholly free can be.
#ifndef DDP_CORE_ARENA_H
#define DDP_CORE_ARENA_H

#include "core/block_heap.h"
#include "core/memory_source.h"

typedef struct Arena {
  Device device;
  MemorySource source;
  BlockHeap small, large;
  int64_t segment_bytes;  // Of all segments.
  int64_t reserved_bytes; // Of those that take memory.
} Arena;

// Adds a segment with room for `extent`. False if the source has none.
bool arena_grow(Arena *arena, BlockHeap *heap, int64_t extent);

// How much arena_commit would add to the reserved bytes, for a block that was just taken.
int64_t arena_uncommitted_bytes(const Arena *arena, const Block *block);
bool arena_commit(Arena *arena, const Block *block);

// Gives free memory back to the source until at most this much is reserved, or there is no more to give.
void arena_trim(Arena *arena, int64_t reserved_bytes);

#endif
