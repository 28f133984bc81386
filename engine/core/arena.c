#include "core/arena.h"

#include <stdlib.h>

typedef struct Segment {
  char *data;
  bool is_committed[]; // For each page, if the source commits them.
} Segment;

// From `first` up to, but without, `end`.
typedef struct Pages {
  int64_t first, end;
} Pages;

static int64_t pages_for(int64_t bytes) { return (bytes + PAGE_BYTES - 1) / PAGE_BYTES; }

static Pages pages_touched_by(const Block *block) {
  int64_t start = (char *)block->data - block->segment->data;
  return (Pages){start / PAGE_BYTES, pages_for(start + block->extent)};
}

static Pages pages_inside(const Block *block) {
  int64_t start = (char *)block->data - block->segment->data;
  return (Pages){pages_for(start), (start + block->extent) / PAGE_BYTES};
}

static bool add_segment(Arena *arena, BlockHeap *heap, int64_t pages) {
  int64_t bytes = pages * PAGE_BYTES;
  char *data = arena->source.allocate(arena->device, (size_t)bytes);
  if (!data) {
    return false;
  }
  Segment *segment = calloc(1, sizeof *segment + (size_t)pages * sizeof(bool));
  Block *block = malloc(sizeof *block);
  if (!segment || !block) {
    free(segment);
    free(block);
    arena->source.free(arena->device, data, (size_t)bytes);
    return false;
  }
  segment->data = data;
  *block = (Block){.data = data, .extent = bytes, .device = arena->device, .segment = segment};
  heap_give_back(heap, block);
  arena->segment_bytes += bytes;
  arena->reserved_bytes += arena->source.commit ? 0 : bytes;
  return true;
}

bool arena_grow(Arena *arena, BlockHeap *heap, int64_t extent) {
  int64_t needed = pages_for(extent);
  int64_t usual = heap == &arena->large ? pages_for(arena->source.segment_bytes(arena->segment_bytes)) : 0;
  return (usual > needed && add_segment(arena, heap, usual)) || add_segment(arena, heap, needed);
}

int64_t arena_uncommitted_bytes(const Arena *arena, const Block *block) {
  int64_t bytes = 0;
  for (Pages pages = pages_touched_by(block); arena->source.commit && pages.first < pages.end; pages.first++) {
    bytes += block->segment->is_committed[pages.first] ? 0 : PAGE_BYTES;
  }
  return bytes;
}

static void mark_pages(Arena *arena, Segment *segment, Pages pages, bool is_committed) {
  for (int64_t page = pages.first; page < pages.end; page++) {
    segment->is_committed[page] = is_committed;
    arena->reserved_bytes += is_committed ? PAGE_BYTES : -PAGE_BYTES;
  }
}

bool arena_commit(Arena *arena, const Block *block) {
  Segment *segment = block->segment;
  Pages pages = pages_touched_by(block);
  for (Pages run = {pages.first, pages.first}; run.first < pages.end; run.first = ++run.end) {
    while (run.end < pages.end && !segment->is_committed[run.end]) {
      run.end++;
    }
    size_t bytes = (size_t)(run.end - run.first) * PAGE_BYTES;
    if (bytes > 0 && !arena->source.commit(segment->data + run.first * PAGE_BYTES, bytes)) {
      return false;
    }
    mark_pages(arena, segment, run, true);
  }
  return true;
}

// From the end, since blocks are cut from the start.
static void decommit_free_block(Arena *arena, const Block *block, int64_t reserved_bytes) {
  Segment *segment = block->segment;
  Pages pages = pages_inside(block);
  for (Pages run = {pages.end, pages.end}; run.end > pages.first; run.end = --run.first) {
    while (run.first > pages.first && segment->is_committed[run.first - 1] &&
           arena->reserved_bytes - (run.end - run.first) * PAGE_BYTES > reserved_bytes) {
      run.first--;
    }
    if (run.first < run.end) {
      arena->source.decommit(segment->data + run.first * PAGE_BYTES, (size_t)(run.end - run.first) * PAGE_BYTES);
      mark_pages(arena, segment, run, false);
    }
  }
}

static void remove_segment(Arena *arena, BlockHeap *heap, Block *block) {
  arena->segment_bytes -= block->extent;
  arena->reserved_bytes -= block->extent - arena_uncommitted_bytes(arena, block);
  arena->source.free(arena->device, block->data, (size_t)block->extent);
  free(block->segment);
  heap_remove(heap, block);
}

// The largest blocks go first, since the best fit takes them last.
static void trim_heap(Arena *arena, BlockHeap *heap, int64_t reserved_bytes) {
  int64_t class_bytes = 0;
  int page_class = size_class_of(PAGE_BYTES, &class_bytes);
  for (int index = SIZE_CLASS_COUNT - 1; index >= page_class; index--) {
    for (Block *block = heap->free_blocks[index], *next = NULL; block; block = next) {
      if (arena->reserved_bytes <= reserved_bytes && reserved_bytes > 0) {
        return;
      }
      next = block->next;
      if (arena->source.commit) {
        decommit_free_block(arena, block, reserved_bytes);
      }
      bool is_whole = !block->before && !block->after;
      if (is_whole && (!arena->source.commit || arena_uncommitted_bytes(arena, block) == block->extent)) {
        remove_segment(arena, heap, block);
      }
    }
  }
}

void arena_trim(Arena *arena, int64_t reserved_bytes) {
  trim_heap(arena, &arena->large, reserved_bytes);
  trim_heap(arena, &arena->small, reserved_bytes);
}
