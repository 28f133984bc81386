// Cuts ranges of addresses into blocks, and merges free neighbours. It never touches the memory, which may be a GPU's.
//
// Invariants: the blocks of a segment cover it, linked in the order of their addresses; no two neighbours are both
// free; each free block is in the list of its size class.
#ifndef DDP_CORE_BLOCK_HEAP_H
#define DDP_CORE_BLOCK_HEAP_H

#include <stdbool.h>
#include <stdint.h>

#include "core/device.h"

enum { SMALLEST_BLOCK_BYTES = 64, CLASSES_PER_DOUBLING = 8, SIZE_CLASS_COUNT = 64 * CLASSES_PER_DOUBLING };

typedef struct Block {
  void *data;
  int64_t bytes; // What its user is charged for.
  Device device;
  int size_class;     // Of `bytes` while it is in use, and of `extent` while it is free.
  struct Block *next; // In a list of free or cached blocks.

  int64_t extent; // How many addresses it covers.
  bool is_free;
  struct Segment *segment;
  struct Block *before, *after; // Its neighbours in the segment.
  struct Block **link;          // What points to it in its list, while it is free.
} Block;

typedef struct BlockHeap {
  uint64_t used_classes[SIZE_CLASS_COUNT / 64]; // A bit for each list that has a block.
  Block *free_blocks[SIZE_CLASS_COUNT];
} BlockHeap;

// Classes are an eighth apart. `class_bytes` receives the largest size in the class.
static inline int size_class_of(int64_t bytes, int64_t *class_bytes) {
  uint64_t units = bytes > 0 ? (uint64_t)(bytes - 1) / SMALLEST_BLOCK_BYTES : 0;
  int shift = units < CLASSES_PER_DOUBLING ? 0 : 60 - __builtin_clzll(units);
  *class_bytes = (int64_t)(((units >> shift) + 1) << shift) * SMALLEST_BLOCK_BYTES;
  return shift * CLASSES_PER_DOUBLING + (int)(units >> shift);
}

// The start of the smallest free block that is large enough, or NULL.
Block *heap_take(BlockHeap *heap, int64_t extent);

// Also takes a new block, from malloc, that is a whole segment.
void heap_give_back(BlockHeap *heap, Block *block);

// Forgets a free block that is a whole segment.
void heap_remove(BlockHeap *heap, Block *block);

#endif
