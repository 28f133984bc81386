// The host as a source of memory for the allocator.
//
// Linux promises more memory than it has, and kills a process that uses it. So pages are really taken when they are
// committed, a few at a time, and only while the machine and the process's control groups have room. That holds
// whatever the other ranks of the host, other programs and Lua's heap take, and needs no agreement with them.
#ifndef DDP_CORE_HOST_MEMORY_H
#define DDP_CORE_HOST_MEMORY_H

#include "core/memory_source.h"

extern const MemorySource host_memory;

// Whether the address space has so many bytes left, for a library that maps its own and cannot report a failure.
bool host_memory_can_map(size_t bytes);

// Commits from now on whatever is asked for, as the user has set a limit.
void host_memory_stop_checking(void);

#endif
