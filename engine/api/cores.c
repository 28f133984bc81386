// The cores that this rank and its host's other ranks may use, and whether their binding wastes them.
#include <limits.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/launcher.h"
#include "ddp.h"

_Static_assert(DDP_MAX_CPUS == CPU_SETSIZE, "ddp_cores has an entry for each processor of a set");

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

// Numbers the cores of a set from 0, and returns their count.
static int number_cores(const cpu_set_t *cpus, int32_t *core_of_cpu) {
  int count = 0;
  int number_of_first_sibling[CPU_SETSIZE] = {0}; // From 1; 0 for a core not met yet.
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    core_of_cpu[cpu] = -1;
    if (CPU_ISSET(cpu, cpus)) {
      char path[96];
      snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
      long first = file_number(path, 0);
      int *number = &number_of_first_sibling[first >= 0 && first < CPU_SETSIZE ? first : cpu];
      if (!*number) {
        *number = ++count;
      }
      core_of_cpu[cpu] = *number - 1;
    }
  }
  return count;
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

void ddp_cores_describe(ddp_cores *cores) {
  // A rank may be bound to cores of its own, or to a socket that it shares. Its launcher sees those of all ranks.
  cpu_set_t own = own_cpus();
  cpu_set_t all = allowed_cpus(launcher_pid() ? launcher_pid() : getppid());
  CPU_OR(&all, &all, &own);
  cores->usable = minimum(number_cores(&all, cores->core_of_cpu), quota_core_count());
  cores->own = number_cores(&own, cores->core_of_cpu);
  cores->ranks_on_host = launcher_local_size();
  cores->place_on_host = launcher_local_rank();
  cores->chosen_threads = environment_number("OMP_NUM_THREADS");
  cores->is_bound_by_mpirun = launcher_chose_binding();
}

const char *ddp_cores_advice(const ddp_cores *cores) {
  static char text[256];
  int64_t used = (int64_t)cores->own * cores->ranks_on_host;
  if (!cores->is_bound_by_mpirun || cores->chosen_threads > 0 || used < 1 || used * 2 > cores->usable) {
    return NULL;
  }
  snprintf(text, sizeof text,
           "mpirun bound each rank to %d core%s, which leaves %d of this host's %d cores idle; give mpirun --bind-to "
           "none or --map-by slot:PE=%d, or start the job with ddp-lua -n",
           cores->own, cores->own == 1 ? "" : "s", cores->usable - (int)used, cores->usable,
           cores->usable / cores->ranks_on_host);
  return text;
}
