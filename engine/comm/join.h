// What a rank does when it is out of data and the others are not.
//
// It listens in the group, and in those of its own groups that lie within it (group.h has the protocol). It *shadows*
// each call of the others: it makes the same call with values that change nothing, such as zeros for a sum and an empty
// part for a gather. The signature tells it all it needs, so it shadows calls of any kind, in forward or backward.
#ifndef DDP_COMM_JOIN_H
#define DDP_COMM_JOIN_H

#include "comm/group.h"

// Lets the layer above shadow calls of its own, such as those that open and close a bucket sequence. The hook either
// makes the call, with neutral values, or returns false.
void join_set_shadow_hook(bool (*hook)(Group *group, const Signature *asked));

// Shadows the others' calls until all ranks have joined, and fails if any did so with an error. Returns the lowest of
// the ranks that made the last call.
int join_group(Group *group);

// Joins without waiting, since the error may be about to end the job while the others sleep. Their next call fails.
void join_group_after_error(Group *group);

#endif
