// Keeps the ranks' shared random streams (core/random.h) together.
//
// Every blocking call on the world carries a digest of both generators, so each rank knows when they last agreed. A
// difference matters only at a global batch and at a collective on split tensors. If at most one rank has drawn since
// they last agreed or were seeded, no result can differ yet, and all go on with rank 0's. Otherwise all fail.
#ifndef DDP_COMM_STREAM_CHECK_H
#define DDP_COMM_STREAM_CHECK_H

#include "comm/group.h"

// A collective that is not checked itself: so many bytes from each rank, on all.
typedef void GatherBytes(Group *group, const void *own, void *all, int64_t bytes);

// These bracket a blocking call. The second may make one more, and fail.
void stream_check_begin(const Group *group, Request *call);
void stream_check_end(Group *group, const Request *call, GatherBytes *gather);

#endif
