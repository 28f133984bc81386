// Transfers between two ranks of a communicator, in which the others take no part. It runs only broadcasts.
#ifndef DDP_COMM_TRANSPORT_PAIR_H
#define DDP_COMM_TRANSPORT_PAIR_H

#include "comm/transport/transport.h"

typedef struct Pair {
  MPI_Comm communicator;
  int rank; // Within the pair: 0 or 1.
  int peer; // The other's rank in the communicator.
  int tag;  // For rounds and payloads alike, which take turns.
} Pair;

Transport *transport_over_pair(Pair pair);

#endif
