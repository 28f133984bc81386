#include "cli/launch/core_binding.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "ddp.h"

// Keeps this process to one of `shares` equal parts of its cores. Where that is forbidden, it is only slower.
static void bind_to(const ddp_cores *cores, int share, int shares) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (int cpu = 0; cpu < DDP_MAX_CPUS; cpu++) {
    if (cores->core_of_cpu[cpu] >= 0 && cores->core_of_cpu[cpu] * shares / cores->own == share) {
      CPU_SET(cpu, &cpus);
    }
  }
  (void)sched_setaffinity(0, sizeof cpus, &cpus);
}

void undo_openmp_binding(void) {
  ddp_cores cores;
  ddp_cores_describe(&cores);
  bind_to(&cores, 0, 1);
  unsetenv("OMP_PROC_BIND");
  unsetenv("OMP_PLACES");
  unsetenv("GOMP_CPU_AFFINITY");
}

int own_core_count(void) {
  ddp_cores cores;
  ddp_cores_describe(&cores);
  return cores.own;
}

void bind_to_share_of_cores(void) {
  ddp_cores cores;
  ddp_cores_describe(&cores);
  if (cores.own >= cores.ranks_on_host) {
    bind_to(&cores, cores.place_on_host, cores.ranks_on_host);
  }
}

int default_thread_count(void) {
  ddp_cores cores;
  ddp_cores_describe(&cores);
  if (cores.chosen_threads) {
    return cores.chosen_threads;
  }
  int share = cores.usable / cores.ranks_on_host;
  share = cores.own < share ? cores.own : share;
  return share > 1 ? share : 1;
}

void warn_of_idle_cores(int chosen_threads) {
  if (chosen_threads || ddp_job_rank() != 0) {
    return;
  }
  ddp_cores cores;
  ddp_cores_describe(&cores);
  const char *advice = ddp_cores_advice(&cores);
  if (advice) {
    fprintf(stderr, "ddp-lua: warning: %s\n", advice);
  }
}
