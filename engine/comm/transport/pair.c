#include "comm/transport/pair.h"

#include <stdlib.h>

#include "comm/transport/slices.h"
#include "core/object.h"

// The analyzer knows no way to end a request but MPI_Wait.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

enum { PIECE_BYTES = 4 << 20 };

typedef struct PairTransport {
  Transport transport;
  Pair pair;
  MPI_Request request;
  int64_t started_bytes; // Of the current transfer.
} PairTransport;

static Progress advance(Transport *transport, Transfer *transfer) {
  PairTransport *self = (PairTransport *)transport;
  const Pair *pair = &self->pair;
  int is_complete = 0;
  MPI_Test(&self->request, &is_complete, MPI_STATUS_IGNORE);
  if (!is_complete) {
    return PROGRESS_STALLED;
  }
  int64_t left = transfer_bytes(transfer) - self->started_bytes, bytes = left < PIECE_BYTES ? left : PIECE_BYTES;
  if (left == 0) {
    self->started_bytes = 0;
    return PROGRESS_FINISHED;
  }
  char *destination = (char *)transfer->destination + self->started_bytes;
  if (transfer->root == pair->rank) {
    copy_unless_there(destination, (const char *)transfer->source + self->started_bytes, bytes);
    MPI_Isend(destination, (int)bytes, MPI_BYTE, pair->peer, pair->tag, pair->communicator, &self->request);
  } else {
    MPI_Irecv(destination, (int)bytes, MPI_BYTE, pair->peer, pair->tag, pair->communicator, &self->request);
  }
  self->started_bytes += bytes;
  return PROGRESS_MOVED;
}

static void destroy(Transport *transport) { free(transport); }

Transport *transport_over_pair(Pair pair) {
  PairTransport *self = checked_calloc(1, sizeof *self);
  self->transport = (Transport){.name = "MPI messages", .advance = advance, .destroy = destroy};
  self->pair = pair;
  self->request = MPI_REQUEST_NULL;
  return &self->transport;
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
