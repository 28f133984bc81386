#include "core/host_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

// Large blocks are mapped, so that freeing one really returns it to the system. They are cut one after another from
// regions of huge pages, which even blocks smaller than such a page then share: with small pages, a pass over a tensor
// misses the TLB every 4 KB. Only the page at the edge of the cut part is resident without being used.
enum {
  ALIGNMENT = 64,
  MAPPED_BYTES = 64 << 10,
  HUGE_PAGE_BYTES = 2 << 20,
  REGION_BYTES = 32 * HUGE_PAGE_BYTES,
};

// What is left of the newest region.
static char *uncut;
static size_t uncut_bytes;

static size_t rounded_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
static size_t in_whole_pages(size_t bytes) { return rounded_up(bytes, (size_t)sysconf(_SC_PAGESIZE)); }

static void unmap(char *data, size_t bytes) {
  if (bytes > 0) {
    munmap(data, bytes);
  }
}

static char *map_huge_pages(size_t bytes) {
  char *mapped = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    return NULL;
  }
  size_t skipped = rounded_up((uintptr_t)mapped, HUGE_PAGE_BYTES) - (uintptr_t)mapped;
  unmap(mapped, skipped);
  unmap(mapped + skipped + bytes, HUGE_PAGE_BYTES - skipped);
  madvise(mapped + skipped, bytes, MADV_HUGEPAGE);
  return mapped + skipped;
}

static void *host_allocate(Device device, size_t bytes) {
  (void)device;
  if (bytes < MAPPED_BYTES) {
    return aligned_alloc(ALIGNMENT, bytes);
  }
  bytes = in_whole_pages(bytes);
  if (bytes > uncut_bytes) {
    char *region = bytes < REGION_BYTES / 2 ? map_huge_pages(REGION_BYTES) : NULL;
    if (!region) {
      return map_huge_pages(bytes);
    }
    unmap(uncut, uncut_bytes);
    uncut = region;
    uncut_bytes = REGION_BYTES;
  }
  uncut += bytes;
  uncut_bytes -= bytes;
  return uncut - bytes;
}

static void host_free(Device device, void *data, size_t bytes) {
  (void)device;
  if (bytes < MAPPED_BYTES) {
    free(data);
  } else {
    unmap(data, in_whole_pages(bytes));
  }
}

const MemorySource host_memory = {host_allocate, host_free};

static int64_t lower_to_limit_in(const char *path, int64_t bytes) {
  char line[32] = "";
  FILE *file = fopen(path, "re");
  if (!file) {
    return bytes;
  }
  int64_t limit = fgets(line, sizeof line, file) ? strtoll(line, NULL, 10) : 0;
  fclose(file);
  return limit > 0 && limit < bytes ? limit : bytes;
}

int64_t host_memory_capacity(void) {
  struct sysinfo machine;
  int64_t bytes =
      sysinfo(&machine) == 0 ? (int64_t)((machine.totalram + machine.totalswap) * machine.mem_unit) : INT64_MAX;
  bytes = lower_to_limit_in("/sys/fs/cgroup/memory.max", bytes);
  return lower_to_limit_in("/sys/fs/cgroup/memory/memory.limit_in_bytes", bytes);
}
