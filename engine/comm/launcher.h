// All that the engine knows of launchers: what they tell a rank, and what MPI's standard leaves out about ending a job.
//
// The *launcher* is the process that started this rank: Open MPI's mpirun (version 4.1 or 5), or on other hosts its
// daemon. Under another launcher, such as srun, the functions that need that process do nothing.
#ifndef DDP_COMM_LAUNCHER_H
#define DDP_COMM_LAUNCHER_H

#include <signal.h>
#include <stdbool.h>

// `ddp-lua -n` stays as mpirun's parent (cli/launch/supervisor.h), and puts its process id into this variable. A rank
// can have it end the job by queueing it this signal, with the exit code as the value.
#define SUPERVISOR_VARIABLE "DDP_SUPERVISOR_PID"
#define SUPERVISOR_ABORT_SIGNAL SIGRTMIN

// ---- From the environment, at any time ----

// Whether this process is one of several, and whether the launcher said how many.
bool launcher_started_peers(void);
bool launcher_announces_size(void);

// How many ranks this host has, at least 1, and which of them this one is.
int launcher_local_size(void);
int launcher_local_rank(void);

// ---- After launcher_find ----

// Call it before any thread starts.
void launcher_find(void);

// The launcher's process id, or 0.
int launcher_pid(void);

// This rank's number, which is known before MPI has started: 0 where the launcher does not tell. MPI has the last word.
int launched_rank(void);
void launcher_set_rank(int world_rank);

// The job's size if all its ranks are known to be on this host, otherwise 0.
int launched_ranks_if_on_one_host(void);

// The job's temporary folder on this host, or NULL.
const char *launcher_session_folder(void);

// Whether mpirun may have bound this rank to cores that the user did not name.
bool launcher_chose_binding(void);

// The process whose standard output receives this one's unchanged: this one without a launcher, otherwise mpirun, or 0.
int launcher_output_process(void);

// ---- Ending ----

// Removes the names of Open MPI's shared memory that this rank has mapped, so that it goes with its last user, however
// that ends. MPI_Finalize complains of missing names, so the second function puts empty files in their place.
void launcher_unlink_segments(void);
void launcher_restore_segment_names(void);

// Has the launcher end all ranks, if possible without its banners. MPI must have started. The caller limits its time.
void launcher_abort(int exit_code);

// mpirun kills the ranks soon after a SIGTERM, so those who want time to save start it with that signal blocked. If one
// is pending there, this delivers it to the host's first rank, once. Call it now and then.
void launcher_pass_on_termination(void);

// Between these two, the programs that the script has started die with this rank, even if it is killed.
void launcher_tie_children(void);
void launcher_release_children(void);

bool launcher_is_gone(void);

// Does what a launcher that was killed could not: removes the job's files, and ends this rank and its children.
_Noreturn void launcher_exit_as_orphan(void);

// A launcher waits for ever to hear that an unreachable host's ranks have ended, and can hang on any host when a rank
// exits while MPI starts or ends. This leaves a process behind that kills the launcher, unless it ends by itself within
// a few seconds.
void launcher_kill_after_grace(void);

#endif
