// One reduction of a group's gradients and changed buffers.
//
// It is a sequence (comm/group.h). A negotiation opens it and settles what travels. Each bucket is offered as soon as
// its gradients are finished, and those of all buckets before it. The closing call tells which gradients any rank had,
// and carries the replica check; only then does each rank take the means. Gradients that may be sparse follow it, each
// in calls of its own. A rank that fails instead closes the sequence with another call, which stops the other ranks
// with an error and leaves every rank's own gradients unreduced.
//
// Tensors are allocated only in steps that can be repeated, because the caller retries one that ran out of memory.
#ifndef DDP_DISTRIBUTED_REDUCTION_H
#define DDP_DISTRIBUTED_REDUCTION_H

#include "distributed/loss_weights.h"

typedef struct GradientReduction GradientReduction;

// Before it, set `is_reached` and `gets_sparse` of every replica. The pool owns the result, which must be finished or
// abandoned before it is freed. `losses` may be NULL.
GradientReduction *reduction_begin(Replicas *replicas, const char *call_name, Losses *losses);

Replicas *reduction_replicas(const GradientReduction *reduction);
void reduction_note_finished(GradientReduction *reduction, const Replica *replica);
void reduction_finish(GradientReduction *reduction);

// It never fails or waits, and does nothing to a reduction that has ended.
void reduction_abandon(GradientReduction *reduction);

#endif
