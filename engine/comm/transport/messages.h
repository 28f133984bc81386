// Transfers by MPI's non-blocking collectives, a piece at a time.
//
// MPI's arithmetic lacks the 16-bit types and drops NaN, and Open MPI's non-blocking reduce-scatter passes all data
// through one rank, as does its all-reduce below four ranks. There MPI only carries the data: an all-to-all gives each
// rank its share of every source, and reduce.h combines them.
//
// That and the all-gather take a message for each rank, so small transfers go as all-reduces, which take log N.
#ifndef DDP_COMM_TRANSPORT_MESSAGES_H
#define DDP_COMM_TRANSPORT_MESSAGES_H

#include "comm/transport/transport.h"

// The communicator must last as long as the transport, and serve no other collectives while a transfer is under way.
Transport *transport_over_messages(MPI_Comm communicator);

#endif
