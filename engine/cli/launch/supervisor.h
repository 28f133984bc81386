// The process that `ddp-lua -n` leaves as mpirun's parent, so that a job takes signals as one process does.
//
// mpirun by itself kills its ranks within two seconds of a SIGTERM, ends at SIGHUP even under nohup, and loses a
// SIGUSR1 that comes before the ranks are ready. So it is started with SIGTERM and SIGHUP blocked, and the supervisor
// signals the ranks itself (rank_registry.h):
//
//   SIGUSR1          goes to every rank, also to those that start later
//   SIGTERM          goes to the ranks that catch it (core/preemption.h); if none does, or at the second, the job ends
//   SIGHUP           ends the job, unless it was ignored at the start
//   SIGINT, SIGQUIT  end the job, unless they were ignored and come from the terminal
//   SIGINT           at a prompt, goes to the ranks
//   SIGTSTP          suspends the ranks and the supervisor
//
// To end the job it interrupts mpirun, which then cleans up without a word, and kills the ranks.
#ifndef DDP_CLI_LAUNCH_SUPERVISOR_H
#define DDP_CLI_LAUNCH_SUPERVISOR_H

#include <stdbool.h>

// Returns in a child, which is to become mpirun. The parent exits as that does, or by the signal that ended the job.
void fork_supervisor(int ranks, bool has_prompt);

#endif
