// Large reductions between hosts that have several ranks each.
//
// If all ranks exchange their shares directly, a host's link carries the data about once for each of its ranks. Here
// a running total is relayed from host to host instead, and each adds its own ranks to it; the result comes back the
// same way. So a link carries the data at most twice in each direction, and the sum keeps its rank order and its bits.
//
// Each piece is cut into *stripes*, so that several ranks of a host share the work: its nth rank is the *leader* of
// stripe n, which adds the host's values and talks to the neighbouring hosts. Several pieces are on their way at once,
// which keeps all links busy.
#ifndef DDP_COMM_TRANSPORT_RELAY_H
#define DDP_COMM_TRANSPORT_RELAY_H

#include "comm/transport/transport.h"

// All ranks call it. Returns NULL unless there are several hosts, some with several ranks, and each host's ranks are
// consecutive.
Transport *transport_over_relay(MPI_Comm communicator);

// Whether the relay can run this transfer, and is likely to beat a direct exchange. All ranks get the same answer.
bool relay_suits(const Transport *relay, const Transfer *transfer);

#endif
