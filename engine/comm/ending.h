// Ends the job early, from any thread, whatever the others are stuck in.
#ifndef DDP_COMM_ENDING_H
#define DDP_COMM_ENDING_H

#include <stdbool.h>

// While MPI is starting or ending it cannot abort. The rank then only exits, and the launcher ends the others.
void ending_set_mpi_usable(bool is_usable);

// Prints a message under this rank's name, in one write. `site` is a script line, or NULL.
void ending_say(const char *site, const char *message);

// The first caller's code counts.
_Noreturn void end_job(int exit_code);

#endif
