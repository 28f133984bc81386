// `ddp-lua -n RANKS`: starts mpirun under a supervisor (supervisor.h), and mpirun starts this program again as each
// rank.
//
// mpirun acts on some words wherever they stand (":" and "--mca" among them), so the user's words travel behind a
// marker, each with a prefix that the rank takes off again.
#ifndef DDP_CLI_LAUNCH_LAUNCHER_H
#define DDP_CLI_LAUNCH_LAUNCHER_H

#include <stdbool.h>

#include "cli/options.h"

_Noreturn void launch_ranks(const Options *options);

// In a rank that launch_ranks started, restores the user's command line and returns true.
bool unwrap_command_line(int *word_count, char ***words);

#endif
