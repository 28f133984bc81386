#include "core/host_capacity.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

enum { MOST_GROUPS = 8, LINE_BYTES = PATH_MAX };

// The names of one version of control groups.
typedef struct Hierarchy {
  const char *controller; // As /proc/self/cgroup shows it.
  const char *root, *limit, *usage, *active_files, *inactive_files;
} Hierarchy;

static const Hierarchy HIERARCHIES[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ",
     "total_inactive_file "},
};

typedef struct LimitedGroup {
  const Hierarchy *hierarchy;
  char *folder;
  int64_t limit;
} LimitedGroup;

static LimitedGroup groups[MOST_GROUPS];
static int group_count;
static int64_t capacity;

// The number after `label` on the first line that starts with it, or else `otherwise`.
static int64_t read_number(const char *folder, const char *name, const char *label, int64_t otherwise) {
  char text[LINE_BYTES];
  (void)snprintf(text, sizeof text, "%s/%s", folder, name);
  FILE *file = fopen(text, "re");
  if (!file) {
    return otherwise;
  }
  bool is_found = false;
  while (!is_found && fgets(text, sizeof text, file)) {
    is_found = strncmp(text, label, strlen(label)) == 0;
  }
  (void)fclose(file);
  char *start = text + strlen(label), *end = start;
  int64_t number = is_found ? strtoll(start, &end, 10) : 0;
  return end > start ? number : otherwise;
}

// A container may see only the end of its group's path, as the root. Going upward finds that too.
static void note_limits(const Hierarchy *hierarchy, const char *path, int64_t machine_bytes) {
  char folder[LINE_BYTES];
  (void)snprintf(folder, sizeof folder, "%s%s", hierarchy->root, strcmp(path, "/") == 0 ? "" : path);
  for (; strlen(folder) >= strlen(hierarchy->root) && group_count < MOST_GROUPS; *strrchr(folder, '/') = '\0') {
    int64_t limit = read_number(folder, hierarchy->limit, "", INT64_MAX);
    char *kept = limit > 0 && limit < machine_bytes ? strdup(folder) : NULL;
    if (kept) {
      groups[group_count++] = (LimitedGroup){hierarchy, kept, limit};
      capacity = limit < capacity ? limit : capacity;
    }
  }
}

static void find_limits(void) {
  struct sysinfo machine;
  int64_t machine_bytes =
      sysinfo(&machine) == 0 ? (int64_t)((machine.totalram + machine.totalswap) * machine.mem_unit) : INT64_MAX;
  capacity = machine_bytes;
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) {
    return;
  }
  for (char line[LINE_BYTES]; fgets(line, sizeof line, file);) {
    line[strcspn(line, "\n")] = '\0';
    const char *rest = line + strcspn(line, ":");
    for (size_t i = 0; i < sizeof HIERARCHIES / sizeof *HIERARCHIES; i++) {
      size_t length = strlen(HIERARCHIES[i].controller);
      if (strncmp(rest, HIERARCHIES[i].controller, length) == 0) {
        note_limits(&HIERARCHIES[i], rest + length, machine_bytes);
      }
    }
  }
  (void)fclose(file);
}

int64_t host_capacity_bytes(void) {
  if (capacity == 0) {
    find_limits();
  }
  return capacity;
}

static int64_t free_in_group(const LimitedGroup *group) {
  const Hierarchy *names = group->hierarchy;
  return group->limit - read_number(group->folder, names->usage, "", 0) +
         read_number(group->folder, "memory.stat", names->active_files, 0) +
         read_number(group->folder, "memory.stat", names->inactive_files, 0);
}

int64_t host_free_bytes(void) {
  int64_t kilobytes = read_number("/proc", "meminfo", "MemAvailable:", host_capacity_bytes() / 1024);
  int64_t bytes = (kilobytes + read_number("/proc", "meminfo", "SwapFree:", 0)) * 1024;
  for (int i = 0; i < group_count; i++) {
    int64_t in_group = free_in_group(&groups[i]);
    bytes = in_group < bytes ? in_group : bytes;
  }
  return bytes;
}
