// Where the allocator gets a device's memory: in segments, which it cuts into blocks.
#ifndef DDP_CORE_MEMORY_SOURCE_H
#define DDP_CORE_MEMORY_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/device.h"

// Segments are multiples of this, and are committed in pieces of it.
enum { PAGE_BYTES = 2 << 20 };

typedef struct MemorySource {
  int64_t alignment; // Of every block: a power of two, from 64 to 4096.

  // How large a segment for large blocks should be at least, given the size of all so far.
  int64_t (*segment_bytes)(int64_t total_bytes);
  void *(*allocate)(Device device, size_t bytes); // NULL when there is no room.
  void (*free)(Device device, void *data, size_t bytes);

  // Optional, as a pair. With them a new segment is only addresses, and takes memory page by page.
  bool (*commit)(void *data, size_t bytes); // False when there is no room.
  void (*decommit)(void *data, size_t bytes);

  // Optional, for a checker of accesses: of these bytes, only the first `usable_bytes` may be touched from now on.
  void (*set_bounds)(Device device, void *data, size_t bytes, size_t usable_bytes);
} MemorySource;

#endif
