// A script that keeps asking whether a call has completed waits for it, although no thread blocks. This gives such a
// wait the warning and the deadline of any other (diagnosis.h). Only time in which the script asks, and nothing moves,
// counts.
#ifndef DDP_COMM_WATCHDOG_POLLING_H
#define DDP_COMM_WATCHDOG_POLLING_H

#include "comm/group.h"

// The script has just been told that the call is still pending. At the timeout, this does not return.
void polling_note(const Group *group, const Request *call);

#endif
