#include "core/host_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

// Large blocks are mapped, so that freeing one really returns it to the system.
enum { ALIGNMENT = 64, MAPPED_BYTES = 256 << 10, HUGE_PAGE_BYTES = 2 << 20 };

static void *host_allocate(Device device, size_t bytes) {
  (void)device;
  if (bytes < MAPPED_BYTES) {
    return aligned_alloc(ALIGNMENT, bytes);
  }
  void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    return NULL;
  }
  if (bytes >= HUGE_PAGE_BYTES) {
    madvise(data, bytes, MADV_HUGEPAGE);
  }
  return data;
}

static void host_free(Device device, void *data, size_t bytes) {
  (void)device;
  if (bytes < MAPPED_BYTES) {
    free(data);
  } else {
    munmap(data, bytes);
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
