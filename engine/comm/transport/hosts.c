#include "comm/transport/hosts.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "comm/transport/shared_mapping.h"
#include "core/object.h"

static void unmap(Hosts *hosts) {
  if (hosts->memory) {
    munmap(hosts->memory, hosts->memory_bytes);
    hosts->memory = NULL;
  }
}

// Returns the leader of this rank's host.
static int share_memory(Hosts *hosts, MPI_Comm communicator, size_t bytes_per_rank) {
  const char *setting = getenv("DDP_SHARED_MEMORY");
  if (!is_true_on_all(communicator, !setting || strcmp(setting, "0") != 0)) {
    return hosts->rank;
  }
  MPI_Comm host = MPI_COMM_NULL;
  int leader = hosts->rank, size = 0;
  MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &size);
  MPI_Bcast(&leader, 1, MPI_INT, 0, host);
  hosts->memory_bytes = (size_t)size * bytes_per_rank;
  hosts->memory = shared_mapping_new(host, hosts->memory_bytes);
  MPI_Comm_free(&host);
  return is_true_on_all(communicator, hosts->memory != NULL) ? leader : hosts->rank;
}

Hosts *hosts_find(MPI_Comm communicator, size_t shared_bytes_per_rank) {
  Hosts *hosts = checked_calloc(1, sizeof *hosts);
  MPI_Comm_rank(communicator, &hosts->rank);
  MPI_Comm_size(communicator, &hosts->ranks);
  int ranks = hosts->ranks;
  hosts->host_of = checked_calloc(4 * (size_t)ranks, sizeof(int));
  hosts->place_of = hosts->host_of + ranks;
  hosts->sizes = hosts->place_of + ranks;
  hosts->leaders = hosts->sizes + ranks;
  int own_leader = share_memory(hosts, communicator, shared_bytes_per_rank);
  int *leader_of = pool_allocate((size_t)ranks, sizeof(int));
  MPI_Allgather(&own_leader, 1, MPI_INT, leader_of, 1, MPI_INT, communicator);
  for (int rank = 0; rank < ranks; rank++) {
    int host = leader_of[rank] == rank ? hosts->count++ : hosts->host_of[leader_of[rank]];
    hosts->leaders[host] = leader_of[rank];
    hosts->host_of[rank] = host;
    hosts->place_of[rank] = hosts->sizes[host]++;
  }
  if (hosts->count == ranks) {
    unmap(hosts);
  }
  return hosts;
}

void hosts_free(Hosts *hosts) {
  unmap(hosts);
  free(hosts->host_of);
  free(hosts);
}
