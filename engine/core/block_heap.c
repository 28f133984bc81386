#include "core/block_heap.h"

#include <stdlib.h>

#include "core/object.h"

// The sizes in a list are within an eighth of each other, so a longer search would gain little.
enum { MOST_COMPARED = 16 };

static void enlist(BlockHeap *heap, Block *block) {
  int64_t class_bytes = 0;
  int index = size_class_of(block->extent, &class_bytes);
  block->is_free = true;
  block->size_class = index;
  block->link = &heap->free_blocks[index];
  block->next = *block->link;
  if (block->next) {
    block->next->link = &block->next;
  }
  *block->link = block;
  heap->used_classes[index / 64] |= 1ULL << index % 64;
}

static void unlist(BlockHeap *heap, Block *block) {
  block->is_free = false;
  *block->link = block->next;
  if (block->next) {
    block->next->link = block->link;
  }
  if (!heap->free_blocks[block->size_class]) {
    heap->used_classes[block->size_class / 64] &= ~(1ULL << block->size_class % 64);
  }
}

// Of equal blocks it takes the one freed last, which may still be in the processor's cache.
static Block *best_in_list(Block *block, int64_t extent) {
  Block *best = NULL;
  for (int compared = 0; block && compared < MOST_COMPARED; compared++, block = block->next) {
    if (block->extent >= extent && (!best || block->extent < best->extent)) {
      best = block;
    }
  }
  return best;
}

static Block *best_fit(const BlockHeap *heap, int64_t extent) {
  int64_t class_bytes = 0;
  int index = size_class_of(extent, &class_bytes);
  Block *best = best_in_list(heap->free_blocks[index], extent);
  for (index++; !best && index < SIZE_CLASS_COUNT; index = (index / 64 + 1) * 64) {
    uint64_t larger = heap->used_classes[index / 64] >> index % 64;
    best = larger ? best_in_list(heap->free_blocks[index + __builtin_ctzll(larger)], extent) : NULL;
  }
  return best;
}

Block *heap_take(BlockHeap *heap, int64_t extent) {
  Block *block = best_fit(heap, extent);
  if (!block) {
    return NULL;
  }
  Block *rest = block->extent > extent ? checked_realloc(NULL, 1, sizeof *rest) : NULL;
  unlist(heap, block);
  if (rest) {
    *rest = *block;
    rest->data = (char *)block->data + extent;
    rest->extent -= extent;
    rest->before = block;
    if (rest->after) {
      rest->after->before = rest;
    }
    block->after = rest;
    block->extent = extent;
    enlist(heap, rest);
  }
  return block;
}

static void absorb_next(Block *block) {
  Block *absorbed = block->after;
  block->extent += absorbed->extent;
  block->after = absorbed->after;
  if (block->after) {
    block->after->before = block;
  }
  free(absorbed);
}

void heap_give_back(BlockHeap *heap, Block *block) {
  if (block->after && block->after->is_free) {
    unlist(heap, block->after);
    absorb_next(block);
  }
  if (block->before && block->before->is_free) {
    block = block->before;
    unlist(heap, block);
    absorb_next(block);
  }
  enlist(heap, block);
}

void heap_remove(BlockHeap *heap, Block *block) {
  unlist(heap, block);
  free(block);
}
