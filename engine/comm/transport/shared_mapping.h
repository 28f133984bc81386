// Memory that the ranks of one host share, and that never has a name: no kill, at any moment, can leave a file behind,
// and a small /dev/shm does not limit it.
#ifndef DDP_COMM_TRANSPORT_SHARED_MAPPING_H
#define DDP_COMM_TRANSPORT_SHARED_MAPPING_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

// All ranks of `communicator`, which are on one host, call it, and get the same zeroed pages, for munmap to free. They
// all get NULL if any may not look into the first one's process.
void *shared_mapping_new(MPI_Comm communicator, size_t bytes);

// It blocks, and so is only for setting up.
bool is_true_on_all(MPI_Comm communicator, int condition);

#endif
