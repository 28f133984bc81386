// Which ranks of a group share a host, and the memory that they share there.
//
// If the ranks of any host cannot share memory, or one has DDP_SHARED_MEMORY=0, every rank counts as a host of its own.
#ifndef DDP_COMM_TRANSPORT_HOSTS_H
#define DDP_COMM_TRANSPORT_HOSTS_H

#include <mpi.h>
#include <stddef.h>

// Hosts are numbered in the order of their lowest ranks, the *leaders*. A rank's *place* is its position on its host.
typedef struct Hosts {
  int rank, ranks, count;
  int *host_of, *place_of; // By rank.
  int *sizes, *leaders;    // By host.
  char *memory;            // Zeroed at first. NULL if each rank is a host.
  size_t memory_bytes;
} Hosts;

// All ranks of `communicator` call it.
Hosts *hosts_find(MPI_Comm communicator, size_t shared_bytes_per_rank);
void hosts_free(Hosts *hosts);

static inline int hosts_own_place(const Hosts *hosts) { return hosts->place_of[hosts->rank]; }
static inline int hosts_own_size(const Hosts *hosts) { return hosts->sizes[hosts->host_of[hosts->rank]]; }

#endif
