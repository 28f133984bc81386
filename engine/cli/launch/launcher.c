#include "cli/launch/launcher.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cli/launch/core_binding.h"
#include "cli/launch/supervisor.h"

#define RANK_MARKER "--launched-as-rank"
#define WORD_PREFIX "="

// Whether ranks may copy straight from each other's memory, which some containers forbid.
static bool can_read_process_memory(void) {
  char source = 0;
  char copy = 0;
  struct iovec from = {&source, 1};
  struct iovec to = {&copy, 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

// These go through the environment, where a user's own choice wins. Each version of Open MPI ignores the other's names.
static void set_open_mpi_defaults(int ranks) {
  // Ranks that share a core must not spin inside MPI. Others wait better by the engine's own rules (comm/progress.c).
  setenv("OMPI_MCA_mpi_yield_when_idle", ranks > own_core_count() ? "1" : "0", 0);
  // All ranks are on this machine, so probing for networks would only slow the start.
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self,vader", 0);
  // mpirun demands a remote shell even when it has no use for one.
  setenv("OMPI_MCA_plm_rsh_agent", "/bin/false", 0);
  setenv("PRTE_MCA_plm_ssh_agent", "/bin/false", 0);
  // SIGUSR1 is for the ranks, and would kill the programs that their scripts have started.
  setenv("OMPI_MCA_odls_base_signal_direct_children_only", "1", 0);
  setenv("PRTE_MCA_odls_base_signal_direct_children_only", "1", 0);
  // With epoll, mpirun now and then warns of a bad file descriptor when several ranks fail at once.
  // Open MPI must then be told to poll, or version 5 finds no method at all.
  setenv("EVENT_NOEPOLL", "1", 0);
  setenv("OMPI_MCA_opal_event_include", "poll", 0);
  if (!can_read_process_memory()) {
    setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);
    setenv("OMPI_MCA_smsc", "^cma", 0);
  }
}

void launch_ranks(const Options *options) {
  if (getenv("OMPI_COMM_WORLD_SIZE")) {
    exit_with_usage_error("-n starts mpirun, but this process already runs under it; leave out one of the two");
  }
  char *program = realpath("/proc/self/exe", NULL);
  char ranks[16];
  snprintf(ranks, sizeof ranks, "%d", options->ranks);
  // Ranks bind themselves (core_binding.h): mpirun's binding ignores taskset, and fails with fewer cores than ranks.
  char *start[] = {"mpirun",
                   "--allow-run-as-root",
                   "--oversubscribe",
                   "--bind-to",
                   "none",
                   "--host",
                   "localhost",
                   "-np",
                   ranks,
                   program ? program : options->words[0],
                   RANK_MARKER};
  size_t start_count = sizeof start / sizeof *start;
  char **command = calloc(start_count + options->word_count + 1, sizeof *command);
  if (!command) {
    exit_with_usage_error("out of memory");
  }
  memcpy(command, start, sizeof start);
  for (int i = 0; i < options->word_count; i++) {
    if (asprintf(&command[start_count + i], WORD_PREFIX "%s", options->words[i]) < 0) {
      exit_with_usage_error("out of memory");
    }
  }
  set_open_mpi_defaults(options->ranks);
  undo_openmp_binding();
  fork_supervisor(options->ranks, options->opens_prompt);
  execvp(command[0], command);
  exit_with_usage_error("-n needs Open MPI's mpirun on the PATH (Debian's package is openmpi-bin): %s",
                        strerror(errno));
}

bool unwrap_command_line(int *word_count, char ***words) {
  if (*word_count < 3 || strcmp((*words)[1], RANK_MARKER) != 0) {
    return false;
  }
  *word_count -= 2;
  *words += 2;
  for (int i = 0; i < *word_count; i++) {
    (*words)[i] += (*words)[i][0] == WORD_PREFIX[0];
  }
  return true;
}
