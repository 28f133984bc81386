// Weights mean losses by their counts, so that the mean of the ranks' gradients is the whole batch's.
//
// The negotiation carries a hash of each rank's counts. Only if the hashes differ do ranks add the counts up, and each
// loss then divides its gradient by the mean count of the ranks that have it. Counts that lie on a GPU are always
// added up, there, so that the host waits for nothing.
//
// Losses are matched by their order if all ranks that have any have equally many. Otherwise they are matched by their
// script line, and by their order on it.
//
// A backward inside no_sync sends nothing, so it only notes its counts. The next negotiation compares them, and fails
// if matching losses should have been weighted.
#ifndef DDP_DISTRIBUTED_LOSS_WEIGHTS_H
#define DDP_DISTRIBUTED_LOSS_WEIGHTS_H

#include "autograd/backward_pass.h"
#include "distributed/replicas.h"

// Losses, oldest first. Their weights last as long as the list.
typedef struct Losses Losses;

// The losses of a backward that this group weights, or NULL. One that leads to parameters of several groups belongs
// to the largest of those that are not paused.
Losses *losses_of(const BackwardPlan *plan, const Group *group);

// For a backward that reaches only paused parameters of the group.
void loss_weights_note_unsynced(Replicas *replicas, const Losses *losses);

// Forgets the noted counts if no unreduced gradient is left.
void loss_weights_forget_unused(Replicas *replicas);

// Negotiates, checks the noted counts, and weights `losses`, which may be NULL. Returns the negotiation's number.
uint64_t negotiate_with_losses(Replicas *replicas, const char *call_name, Losses *losses);

#endif
