#include "core/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "core/host_capacity.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(data, bytes) ((void)(data), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(data, bytes) ((void)(data), (void)(bytes))
#endif

enum {
  MEGABYTE = 1 << 20,
  SMALL_PAGE_BYTES = 4096,
  MOST_HEADROOM_BYTES = 256 * MEGABYTE,
  MOST_RIVALS = 64, // So many processes can take a step each, having seen the same free memory.
};

static bool is_checking = true;

void host_memory_stop_checking(void) { is_checking = false; }

// Addresses cost nothing unless they are limited, and blocks merge only within a segment.
static int64_t segment_bytes(int64_t total_bytes) {
  struct rlimit addresses;
  if (getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur != RLIM_INFINITY) {
    return 16LL * MEGABYTE + total_bytes / 8;
  }
  return 1024LL * MEGABYTE + 4 * total_bytes;
}

static void unmap(char *data, size_t bytes) {
  if (bytes > 0) {
    munmap(data, bytes);
  }
}

// In huge pages: with small ones, a pass over a tensor misses the TLB every 4 KB.
static void *map_segment(Device device, size_t bytes) {
  (void)device;
  char *mapped = mmap(NULL, bytes + PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    return NULL;
  }
  size_t skipped = -(uintptr_t)mapped % PAGE_BYTES;
  unmap(mapped, skipped);
  unmap(mapped + skipped + bytes, PAGE_BYTES - skipped);
  madvise(mapped + skipped, bytes, MADV_HUGEPAGE);
  return mapped + skipped;
}

static void unmap_segment(Device device, void *data, size_t bytes) {
  (void)device;
  unmap(data, bytes);
}

static void decommit(void *data, size_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  madvise(data, bytes, MADV_DONTNEED);
  mprotect(data, bytes, PROT_NONE);
}

// The headroom is for what is not counted here, such as Lua's heap and the report of the error.
static int64_t room_left(void) {
  int64_t headroom = 16LL * MEGABYTE + host_capacity_bytes() / 64;
  return is_checking ? host_free_bytes() - (headroom < MOST_HEADROOM_BYTES ? headroom : MOST_HEADROOM_BYTES)
                     : INT64_MAX;
}

static bool commit(void *data, size_t bytes) {
  if (mprotect(data, bytes, PROT_READ | PROT_WRITE) != 0) {
    return false;
  }
  for (size_t done = 0; done < bytes;) {
    int64_t room = room_left();
    if (room < (int64_t)(bytes - done)) {
      decommit(data, bytes);
      return false;
    }
    size_t step_end = done + (size_t)(room / MOST_RIVALS / PAGE_BYTES + 1) * PAGE_BYTES;
    for (; done < bytes && done < step_end; done += SMALL_PAGE_BYTES) {
      ((volatile char *)data)[done] = 0;
    }
  }
  ASAN_POISON_MEMORY_REGION(data, bytes);
  return true;
}

#ifdef __SANITIZE_ADDRESS__
static void set_bounds(Device device, void *data, size_t bytes, size_t usable_bytes) {
  (void)device;
  ASAN_POISON_MEMORY_REGION(data, bytes);
  ASAN_UNPOISON_MEMORY_REGION(data, usable_bytes);
}
#endif

const MemorySource host_memory = {
    .alignment = 64,
    .segment_bytes = segment_bytes,
    .allocate = map_segment,
    .free = unmap_segment,
    .commit = commit,
    .decommit = decommit,
#ifdef __SANITIZE_ADDRESS__
    .set_bounds = set_bounds,
#endif
};

bool host_memory_can_map(size_t bytes) {
  void *probe = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}
