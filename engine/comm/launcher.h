// What MPI's standard leaves out, done for Open MPI: ending without its banners, and without leaving its files or
// processes behind. Under another library or launcher, each of these does nothing.
//
// The *launcher* is the mpirun, or on other hosts its daemon, that started this rank.
#ifndef DDP_COMM_LAUNCHER_H
#define DDP_COMM_LAUNCHER_H

#include <stdbool.h>

bool launcher_announces_size(void);
bool launcher_started_peers(void);

// Call it first, before any thread starts.
void launcher_find(void);

// What the launcher says, which is known before MPI has started: 0 where it says nothing. MPI has the last word.
void launcher_set_rank(int world_rank);
int launched_rank(void);
int launched_ranks_if_on_one_host(void);

// The job's temporary folder on this host, or NULL.
const char *launcher_session_folder(void);

// Its process id, or 0.
int launcher_pid(void);

bool launcher_is_gone(void);

// Removes the names of the shared memory that this rank has mapped. It then goes with its last user, however that ends.
void launcher_unlink_segments(void);

// Does what a launcher that was killed could not: removes the job's files, and ends this rank and its children.
_Noreturn void launcher_exit_as_orphan(void);

// Keeps this process from printing Open MPI's advice from now on.
void open_mpi_hush(void);

// A launcher waits for ever to hear that an unreachable host's ranks have ended, and can hang on any host when a rank
// exits while MPI starts or ends. This leaves a process behind that ends the launcher, unless it ends by itself within
// a few seconds.
void launcher_kill_after_grace(void);

#endif
