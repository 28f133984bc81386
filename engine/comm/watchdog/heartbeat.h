// Finds the missing ranks where they cannot be queried over MPI, because it is starting, ending or making a group.
//
// One rank requests a heartbeat by creating a file in the launcher's session folder, and each living rank's watchdog
// answers with a file of its own. So it works only for a job on one host. For the watchdog thread alone.
#ifndef DDP_COMM_WATCHDOG_HEARTBEAT_H
#define DDP_COMM_WATCHDOG_HEARTBEAT_H

#include <stdbool.h>

// Shows that this rank is alive, if any rank has requested a heartbeat.
void heartbeat_answer(void);

// Takes a second. Returns whether each rank is absent, in the pool, or NULL if that cannot be known.
const bool *heartbeat_find_absent(void);

// Whether this rank is the first to claim `topic`, and so the one to report it. Across hosts, each has a first.
bool heartbeat_claim_report(const char *topic);

#endif
