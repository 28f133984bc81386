// Where the allocator gets a device's blocks. Blocks are aligned to at least 64 bytes.
#ifndef DDP_CORE_MEMORY_SOURCE_H
#define DDP_CORE_MEMORY_SOURCE_H

#include <stddef.h>
#include <stdint.h>

#include "core/device.h"

typedef struct MemorySource {
  void *(*allocate)(Device device, size_t bytes); // NULL when there is no room.
  void (*free)(Device device, void *data, size_t bytes);
} MemorySource;

#endif
