// When gradients are averaged: in every backward that reaches a wrapped parameter outside no_sync and solo work, and
// before a step or clipping if any rank has left some unreduced.
#ifndef DDP_DISTRIBUTED_REDUCER_H
#define DDP_DISTRIBUTED_REDUCER_H

// Makes the reducer follow backward passes, and answer for a joined rank.
void reducer_start(void);

// Compares the replicas of every group, once all ranks have come to the end of the script.
void reducer_finish(void);

#endif
