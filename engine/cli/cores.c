#include "cli/cores.h"

#include <limits.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct Cores {
  int count;
  int core_of_cpu[CPU_SETSIZE]; // From 0 to count - 1 for each processor of the set.
} Cores;

static int minimum(int a, int b) { return a < b ? a : b; }

// The number that a variable starts with, or 0.
static int environment_number(const char *name) {
  const char *text = getenv(name);
  long number = text ? strtol(text, NULL, 10) : 0;
  return number > 0 && number <= INT_MAX ? (int)number : 0;
}

// The number in a column (from 0) of a file's first line, or -1.
static long file_number(const char *path, int column) {
  char line[64] = "";
  FILE *file = fopen(path, "r");
  if (!file) {
    return -1;
  }
  char *next = fgets(line, sizeof line, file);
  fclose(file);
  long number = -1;
  for (int i = 0; next && i <= column; i++) {
    const char *start = next;
    number = strtol(start, &next, 10);
    if (next == start) {
      return -1;
    }
  }
  return number;
}

static Cores find_cores(const cpu_set_t *cpus) {
  Cores cores = {0};
  int number_of_first_sibling[CPU_SETSIZE] = {0}; // From 1; 0 for a core not met yet.
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (CPU_ISSET(cpu, cpus)) {
      char path[96];
      snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
      long first = file_number(path, 0);
      int *number = &number_of_first_sibling[first >= 0 && first < CPU_SETSIZE ? first : cpu];
      if (!*number) {
        *number = ++cores.count;
      }
      cores.core_of_cpu[cpu] = *number - 1;
    }
  }
  return cores;
}

// Empty if the system does not tell.
static cpu_set_t allowed_cpus(pid_t process) {
  cpu_set_t cpus;
  if (sched_getaffinity(process, sizeof cpus, &cpus) != 0) {
    CPU_ZERO(&cpus);
  }
  return cpus;
}

// Under OMP_PROC_BIND, OpenMP pins this thread to one place before main starts; the other places are ours too.
static cpu_set_t own_cpus(void) {
  cpu_set_t cpus = allowed_cpus(0);
  int members[CPU_SETSIZE];
  for (int place = 0; place < omp_get_num_places(); place++) {
    int count = omp_get_place_num_procs(place);
    if (count <= CPU_SETSIZE) {
      omp_get_place_proc_ids(place, members);
      for (int i = 0; i < count; i++) {
        CPU_SET(members[i], &cpus);
      }
    }
  }
  return cpus;
}

// A container may see every core of its host and get the time of only a few.
static int quota_core_count(void) {
  long quota = file_number("/sys/fs/cgroup/cpu.max", 0);
  long period = file_number("/sys/fs/cgroup/cpu.max", 1);
  if (quota <= 0) {
    quota = file_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
    period = file_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
  }
  return quota > 0 && period > 0 ? (int)(quota / period) : INT_MAX;
}

static int local_rank_count(void) {
  int count = environment_number("OMPI_COMM_WORLD_LOCAL_SIZE");
  count = count ? count : environment_number("SLURM_STEP_TASKS_PER_NODE");
  return count ? count : 1;
}

void undo_openmp_binding(void) {
  cpu_set_t cpus = own_cpus();
  (void)sched_setaffinity(0, sizeof cpus, &cpus);
  unsetenv("OMP_PROC_BIND");
  unsetenv("OMP_PLACES");
  unsetenv("GOMP_CPU_AFFINITY");
}

void bind_to_share_of_cores(void) {
  cpu_set_t cpus = own_cpus();
  Cores cores = find_cores(&cpus);
  int ranks = local_rank_count();
  int rank = environment_number("OMPI_COMM_WORLD_LOCAL_RANK");
  if (cores.count < ranks) {
    return;
  }
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (cores.core_of_cpu[cpu] * ranks / cores.count != rank) {
      CPU_CLR(cpu, &cpus);
    }
  }
  // Where binding is forbidden the rank runs unbound, which is only slower.
  (void)sched_setaffinity(0, sizeof cpus, &cpus);
}

int default_thread_count(void) {
  int requested = environment_number("OMP_NUM_THREADS");
  if (requested) {
    return requested;
  }
  // A rank may be bound to cores of its own, or to a socket that it shares. Its launcher sees those of all ranks.
  cpu_set_t own = own_cpus();
  cpu_set_t all = allowed_cpus(getppid());
  CPU_OR(&all, &all, &own);
  int usable = minimum(find_cores(&all).count, quota_core_count());
  int share = minimum(find_cores(&own).count, usable / local_rank_count());
  return share > 1 ? share : 1;
}

void warn_of_idle_cores(int chosen_threads) { (void)chosen_threads; }
