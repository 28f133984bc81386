// For loops that stream through memory. The processor's own prefetcher stops at the end of each page, and asks for too
// few lines at a time. These ask for the line that lies a fixed way ahead of `current`, which need not exist.
#ifndef DDP_KERNELS_CPU_PREFETCH_H
#define DDP_KERNELS_CPU_PREFETCH_H

#include "kernels/cpu/parallel.h"

enum { CACHE_LINE_BYTES = 64, PREFETCH_BYTES = 1024 };

ALWAYS_INLINE void prefetch_to_read(const void *current) { __builtin_prefetch((const char *)current + PREFETCH_BYTES); }

// It takes the line from other cores at once, which saves a second trip when it is written.
ALWAYS_INLINE void prefetch_to_write(const void *current) {
#ifdef __x86_64__
  // The compiler would use it only for particular processors, but those that lack it ignore it.
  __asm__("prefetchw %c1(%0)" : : "r"(current), "i"(PREFETCH_BYTES));
#else
  __builtin_prefetch((const char *)current + PREFETCH_BYTES, 1);
#endif
}

#endif
