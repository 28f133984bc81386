// Carries a round's messages (comm/group.h): each rank sends one to all, and gets one from each.
//
// On one host a rank writes its message to shared memory, where the others read it. It alternates between two slots:
// it posts round k + 2 only after all have posted k + 1, and so have read k. Between hosts the messages go over MPI.
#ifndef DDP_COMM_TRANSPORT_ROUNDS_H
#define DDP_COMM_TRANSPORT_ROUNDS_H

#include <mpi.h>

#include "comm/signature.h"

typedef struct Rounds Rounds;

// All ranks of `communicator` call it. `messages` has a place for each rank's, and must last as long as the result.
Rounds *rounds_new(MPI_Comm communicator, Message *messages);
void rounds_free(Rounds *rounds);

// Starts a round with the first `bytes` of this rank's message. The round before must be complete.
void rounds_post(Rounds *rounds, size_t bytes);

// Whether the round is complete, with all messages in their places. It never blocks.
bool rounds_collect(Rounds *rounds);

// Whether this rank's part in the current round lacks nothing from that rank.
bool rounds_has_arrived(const Rounds *rounds, int rank);

#endif
