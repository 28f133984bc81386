// How the supervisor (supervisor.h) learns its ranks' process ids: each connects to its local socket as it starts, by
// which time it can take SIGUSR1, and waits for the settings that mpirun does not pass on.
#ifndef DDP_CLI_LAUNCH_RANK_REGISTRY_H
#define DDP_CLI_LAUNCH_RANK_REGISTRY_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct RankSettings {
  bool is_preempted; // SIGUSR1 came before this rank was there.
  bool ignores_hangup;
  bool has_prompt; // The standard streams follow (terminal/terminal_proxy.h).
} RankSettings;

// Returns the socket, whose address it has put into the environment, or -1.
int registry_open(int ranks);

// Serves a rank that has connected.
void registry_accept(pid_t mpirun, RankSettings settings);

// The process id of a rank that has registered and is still there, otherwise 0.
pid_t registry_process(int rank);

// In a rank: registers and applies the settings, or ends the process.
void register_with_supervisor(void);

#endif
