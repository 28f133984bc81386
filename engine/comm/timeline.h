// Tells the profiler (core/profile.h) what the groups do, by watching their state from outside.
//
// The main thread *waits* while a rank's message of the round is missing, and *communicates* for the rest of the time
// that it is held up. The caller holds the progress lock.
#ifndef DDP_COMM_TIMELINE_H
#define DDP_COMM_TIMELINE_H

#include "comm/group.h"
#include "core/profile.h"

// As group_advance, and records each call and bucket that ends.
Progress timeline_advance(Group *group);

// For each turn of the main thread's wait, including the last, in which a call has its outcome.
void timeline_note_wait(Wait wait);

#endif
