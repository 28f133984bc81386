// Runs the user's code in a LuaJIT state that holds the embedded library.
//
// However the code ends (its last line, an error or os.exit), the rank either leaves the job in order or ends all of
// it.
#ifndef DDP_CLI_INTERPRETER_H
#define DDP_CLI_INTERPRETER_H

#include "cli/options.h"

// Returns only if the code ran to its end and the rank has left the job.
void run_user_code(const Options *options);

#endif
