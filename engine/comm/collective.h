// Blocking calls on a group. Each returns the call's number, or fails on every rank if the ranks disagree. In a group
// of one they return 0 and leave the data alone.
#ifndef DDP_COMM_COLLECTIVE_H
#define DDP_COMM_COLLECTIVE_H

#include "comm/group.h"

// Runs a request that the caller has filled in, but for the size in its signature.
uint64_t collective_run(Group *group, Request *call);

// The two halves of collective_run, without its look at the random streams (stream_check.h), between which the caller
// waits (progress.h). They are for groups of several ranks.
void collective_start(Group *group, Request *call);
uint64_t collective_conclude(Group *group, Request *call);

// How many calls this process has started, in all groups.
uint64_t collectives_started(void);

// A call at the current script line that reduces dense host memory in place. `count` may be 0.
Request collective_on_host(const Group *group, const char *name, void *data, int64_t count, DType dtype, ReduceOp op);

// A call that only synchronises, as a barrier does.
Request collective_without_data(const Group *group, const char *name);

// Makes a call a gather of `count` elements at `source` into its data. The ranks' counts must add up to the data's.
void collective_set_part(const Group *group, Request *call, const void *source, int64_t count);

// Makes a call a broadcast from `root`, a rank within the group or ROOT_FIRST_ACTIVE, or fails if the group has no such
// rank.
void collective_set_root(const Group *group, Request *call, int64_t root);

#endif
