// Ends the job early, from any thread, whatever the others are stuck in.
#ifndef DDP_COMM_WATCHDOG_ABORT_H
#define DDP_COMM_WATCHDOG_ABORT_H

#include <stdbool.h>

// While MPI is starting or ending it cannot abort. The rank then only exits, and the launcher ends the others.
void abort_set_mpi_usable(bool is_usable);

// Prints a message under this rank's name, in one write. `site` is a script line, or NULL.
void print_rank_message(const char *site, const char *message);

// The first caller's code counts.
_Noreturn void abort_all_ranks(int exit_code);

#endif
