// Asynchronous collectives: calls that go on while the script does.
//
// Each has a ticket, and is concluded by whatever needs it first: a wait for the ticket, a use of one of its tensors,
// or the end of the script. That is also where a failure is raised, once.
#ifndef DDP_COMM_BACKGROUND_H
#define DDP_COMM_BACKGROUND_H

#include "comm/group.h"

// Any of these may be NULL. All are kept alive, and using any of them waits.
typedef struct BackgroundWork {
  Tensor *source, *destination;
  Tensor *number; // An int64 on the host, which receives the call's number.
  Tensor *result; // Where `deliver` copies the destination.
  void (*deliver)(Tensor *result, Tensor *destination);
} BackgroundWork;

// Starts a copy of `call`, in a group of several ranks.
void background_start(Group *group, const Request *call, const BackgroundWork *work);

// Tickets count from 1.
int64_t background_last_ticket(void);

// A script that keeps asking is subject to the timeout (watchdog/polling.h).
bool background_is_completed(int64_t ticket);

// Waits for one ticket, or with 0 for all.
void background_wait(int64_t ticket);

#endif
