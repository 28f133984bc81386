// Sends and receives. What one rank of a group sends to another goes through a *channel*: a group (group.h) of those
// two, whose calls are broadcasts from the sender. So a send and its receive are agreed like any call, meet in order,
// and are known to the watchdog. Each direction has its own channel, so two ranks can send to each other at once.
//
// Making a channel takes no message, so each end makes it when it first needs it.
#ifndef DDP_COMM_CHANNEL_H
#define DDP_COMM_CHANNEL_H

#include "comm/group.h"

// The two differ, and count within the group. One is this rank.
Group *channel_between(Group *group, int sender, int receiver);

// The channel with this id, of which this rank must be an end. The caller holds the progress lock.
Group *channel_with_id(int64_t id);

// A send or a receive of a contiguous tensor, at the current script line. The caller names it in the signature.
Request channel_call(Group *channel, const char *name, Tensor *tensor, int64_t tag);

// Before their groups are freed.
void channels_free(void);

#endif
