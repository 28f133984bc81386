// Transfers as MPI messages.
//
// MPI's own reductions lack the 16-bit types, drop NaN, and round differently for different message sizes. So ranks
// exchange their shares directly (a reduce-scatter, then an all-gather) and do the arithmetic in reduce.h. Between
// hosts with several ranks each, large reductions go by the relay (relay.h), which gives the same bits.
#ifndef DDP_COMM_TRANSPORT_MESSAGES_H
#define DDP_COMM_TRANSPORT_MESSAGES_H

#include "comm/transport/transport.h"

// All ranks of `communicator` call it.
Transport *transport_over_messages(MPI_Comm communicator);

#endif
