// `ddp-lua -n RANKS -i`: this process stays beside mpirun as a proxy, and lends the ranks its terminal.
//
// mpirun gives no rank a terminal, reorders their output, and ends the job at Ctrl-C. So it runs in a session of its
// own, out of the terminal's reach, and each rank fetches the proxy's standard streams over a local socket. The
// proxy passes signals on, and restores the terminal however the job ends.
#ifndef DDP_CLI_TERMINAL_TERMINAL_PROXY_H
#define DDP_CLI_TERMINAL_TERMINAL_PROXY_H

#include <stdbool.h>

// Returns in a child, which is to become mpirun. The parent serves the ranks, and exits as it does.
void fork_terminal_proxy(int ranks);

// In a rank: takes the proxy's output streams, and on rank 0 its input.
void take_proxy_streams(void);
bool has_terminal_proxy(void);

#endif
