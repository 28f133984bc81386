// Transfers between hosts with several ranks: shared memory within each host, and MPI's collectives between them.
//
// The data is cut into as many *stripes* as the fullest host has ranks. On each host, one rank is in charge of a
// stripe, and those ranks have a communicator of their own. An all-reduce is a reduce-scatter within the host, an
// all-reduce of each stripe, and an all-gather within the host. So a host's link carries only what it would for one
// rank, and all its ranks share the work. A rank's part travels in the first of its own stripes.
//
// A 16-bit sum is rounded twice: within the host, and between hosts.
#ifndef DDP_COMM_TRANSPORT_HIERARCHICAL_H
#define DDP_COMM_TRANSPORT_HIERARCHICAL_H

#include "comm/transport/hosts.h"
#include "comm/transport/transport.h"

// All ranks of `communicator` call it. It takes over `within_host`; the other two must last as long as it does.
Transport *transport_in_two_levels(MPI_Comm communicator, const Hosts *hosts, Transport *within_host);

#endif
