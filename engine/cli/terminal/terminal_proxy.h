// How `ddp-lua -n RANKS -i` lends the ranks its terminal.
//
// mpirun gives no rank a terminal, reorders their output, and ends the job at Ctrl-C. So for a prompt it runs in a
// session of its own, out of the terminal's reach, and the supervisor (launch/supervisor.h) sends each rank its own
// standard streams.
#ifndef DDP_CLI_TERMINAL_TERMINAL_PROXY_H
#define DDP_CLI_TERMINAL_TERMINAL_PROXY_H

#include <stdbool.h>

// The two ends of a local socket. A rank takes the output streams, and perhaps the input; it returns whether they came.
void send_streams(int connection);
bool receive_streams(int connection, bool takes_input);

// Whether this rank has received the streams.
bool has_terminal_proxy(void);

// For the supervisor: it saves the terminal's settings at the start, and restores them when the job ends or is
// suspended, perhaps in the middle of an edited line. After a suspension it resumes the editor's settings.
void terminal_save(void);
void terminal_restore(void);
void terminal_resume(void);

#endif
