#include "comm/transport/messages.h"

#include <stdlib.h>
#include <string.h>

#include "comm/transport/reduce.h"
#include "comm/transport/relay.h"
#include "core/object.h"

enum { PIECE_BYTES = 2 << 20 };

typedef enum Stage { STAGE_START, STAGE_SCATTERING, STAGE_GATHERING } Stage;

typedef struct MessageTransport {
  Transport transport;
  MPI_Comm communicator;
  Transport *relay; // Owned, or NULL.
  int rank, size;
  Stage stage;
  int64_t finished_bytes; // Of the current transfer.
  MPI_Request *requests;
  int request_count;
  char *received;
  const void **sources;
} MessageTransport;

static void exchange(MessageTransport *self, int peer, const char *outgoing, int64_t outgoing_bytes, char *incoming,
                     int64_t incoming_bytes) {
  MPI_Request *pair = &self->requests[self->request_count];
  self->request_count += 2;
  MPI_Irecv(incoming, (int)incoming_bytes, MPI_BYTE, peer, TAG_PAYLOAD, self->communicator, &pair[0]);
  MPI_Isend(outgoing, (int)outgoing_bytes, MPI_BYTE, peer, TAG_PAYLOAD, self->communicator, &pair[1]);
}

static void scatter_shares(MessageTransport *self, const char *source, int64_t bytes) {
  Span own = piece_share(bytes, self->rank, self->size);
  self->sources[self->rank] = source + own.offset;
  for (int distance = 1; distance < self->size; distance++) {
    int peer = (self->rank + distance) % self->size;
    Span theirs = piece_share(bytes, peer, self->size);
    char *incoming = self->received + (distance - 1) * own.bytes;
    self->sources[peer] = incoming;
    exchange(self, peer, source + theirs.offset, theirs.bytes, incoming, own.bytes);
  }
}

static void gather_shares(MessageTransport *self, char *destination, int64_t bytes) {
  Span own = piece_share(bytes, self->rank, self->size);
  for (int distance = 1; distance < self->size; distance++) {
    int peer = (self->rank + distance) % self->size;
    Span theirs = piece_share(bytes, peer, self->size);
    exchange(self, peer, destination + own.offset, own.bytes, destination + theirs.offset, theirs.bytes);
  }
}

static Progress advance_whole(Transport *transport, Transfer *transfer) {
  MessageTransport *self = (MessageTransport *)transport;
  int have_arrived = 0;
  MPI_Testall(self->request_count, self->requests, &have_arrived, MPI_STATUSES_IGNORE);
  if (!have_arrived) {
    return PROGRESS_STALLED;
  }
  self->request_count = 0;

  int64_t left = transfer_bytes(transfer) - self->finished_bytes;
  int64_t bytes = left < PIECE_BYTES ? left : PIECE_BYTES;
  const char *source = (const char *)transfer->source + self->finished_bytes;
  char *destination = (char *)transfer->destination + self->finished_bytes;
  if (self->stage == STAGE_START && transfer->op == REDUCE_OP_BROADCAST) {
    if (self->rank == transfer->root && source != destination) {
      memcpy(destination, source, (size_t)bytes);
    }
    MPI_Ibcast(destination, (int)bytes, MPI_BYTE, transfer->root, self->communicator,
               &self->requests[self->request_count++]);
    self->stage = STAGE_GATHERING;
  } else if (self->stage == STAGE_START) {
    scatter_shares(self, source, bytes);
    self->stage = STAGE_SCATTERING;
  } else if (self->stage == STAGE_SCATTERING) {
    Span own = piece_share(bytes, self->rank, self->size);
    reduce_sources(transfer, destination + own.offset, self->sources, self->size, own.bytes);
    if (piece_is_scattered(bytes, self->size)) {
      gather_shares(self, destination, bytes);
    }
    self->stage = STAGE_GATHERING;
  } else {
    self->stage = STAGE_START;
    self->finished_bytes = bytes == left ? 0 : self->finished_bytes + bytes;
    return bytes == left ? PROGRESS_FINISHED : PROGRESS_MOVED;
  }
  return PROGRESS_MOVED;
}

static Progress advance(Transport *transport, Transfer *transfer) {
  const MessageTransport *self = (MessageTransport *)transport;
  if (self->relay && relay_suits(self->relay, transfer)) {
    return self->relay->advance(self->relay, transfer);
  }
  return transport_advance_in_parts(transport, transfer, self->size, advance_whole);
}

static void destroy(Transport *transport) {
  MessageTransport *self = (MessageTransport *)transport;
  if (self->relay) {
    self->relay->destroy(self->relay);
  }
  free((void *)self->requests);
  free(self->received);
  free((void *)self->sources);
  free(self);
}

Transport *transport_over_messages(MPI_Comm communicator) {
  MessageTransport *self = checked_calloc(1, sizeof *self);
  self->transport = (Transport){.name = "MPI messages", .advance = advance, .destroy = destroy};
  self->communicator = communicator;
  self->relay = transport_over_relay(communicator);
  MPI_Comm_rank(communicator, &self->rank);
  MPI_Comm_size(communicator, &self->size);
  size_t ranks = (size_t)self->size;
  size_t largest_share = (size_t)piece_share(PIECE_BYTES, 0, self->size).bytes;
  self->received = checked_calloc(ranks - 1, largest_share > SMALL_PIECE_BYTES ? largest_share : SMALL_PIECE_BYTES);
  self->requests = (MPI_Request *)checked_calloc(2 * ranks, sizeof(MPI_Request));
  self->sources = (const void **)checked_calloc(ranks, sizeof(void *));
  return &self->transport;
}
