// Memory that each thread keeps for its own loops, which would otherwise need more stack than a thread may have.
#ifndef DDP_KERNELS_CPU_THREAD_SCRATCH_H
#define DDP_KERNELS_CPU_THREAD_SCRATCH_H

#include <stddef.h>

// At least `bytes`, aligned to a cache line, until the thread calls again or ends. NULL if memory has run out.
char *thread_scratch(size_t bytes);

#endif
