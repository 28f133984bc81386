// The host as a source of memory for the allocator.
#ifndef DDP_CORE_HOST_MEMORY_H
#define DDP_CORE_HOST_MEMORY_H

#include "core/memory_source.h"

extern const MemorySource host_memory;

// What the machine or container has. Linux would promise more than this, and kill the process that used it.
int64_t host_memory_capacity(void);

#endif
