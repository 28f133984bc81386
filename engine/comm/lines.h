// Keeps the ranks of a prompt in step, however each one's line ends.
//
// A rank that is through says so in all its groups at once, again and again, until every member says the same. Each
// call that another rank still makes meets that as a mismatch and fails, so all come to the end of the line.
#ifndef DDP_COMM_LINES_H
#define DDP_COMM_LINES_H

#include <stdbool.h>
#include <stdint.h>

// For the watch, when this rank has been in a cycle of waits since `stall`. At a prompt it makes a call that nothing
// matches in each group that has none, so the ranks that wait there fail. Elsewhere it returns false.
bool lines_break_cycle(uint64_t stall);

#endif
