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
  Tensor *number; // Of int64, on the host. It receives the call's number and, if it has room, Request.records.
  Tensor *result; // Where `deliver` copies the destination.
  void (*deliver)(Tensor *result, Tensor *destination);
} BackgroundWork;

// Starts a copy of `call`, in a group of several ranks.
void background_start(Group *group, const Request *call, const BackgroundWork *work);

// Waits for the group's oldest call if it has more than so many open.
void background_limit(const Group *group, int most_open);

// Tickets count from 1.
int64_t background_last_ticket(void);

// A script that keeps asking is subject to the timeout (watchdog/polling.h).
bool background_is_completed(int64_t ticket);

// Waits for one ticket, or with 0 for all.
void background_wait(int64_t ticket);

#endif
