// Finds the missing ranks where MPI cannot be asked, because it is starting, ending or making a group.
//
// It goes through files in the launcher's temporary folder, so it works only for a job on one host. For the watchdog
// thread alone.
#ifndef DDP_COMM_WATCHDOG_HEARTBEAT_H
#define DDP_COMM_WATCHDOG_HEARTBEAT_H

#include <stdbool.h>

// Shows that this rank is alive, once any rank has called the roll.
void heartbeat_answer(void);

// Takes a second. Returns whether each rank is absent, in the pool, or NULL if that cannot be known.
const bool *heartbeat_find_absent(void);

// Whether this rank is the first to claim `topic`, and so the one to report it. Across hosts, each has a first.
bool heartbeat_claim_report(const char *topic);

#endif
