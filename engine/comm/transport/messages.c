#include "comm/transport/messages.h"

#include <stdlib.h>

#include "comm/transport/slices.h"
#include "core/object.h"

// The analyzer knows no way to end a request but MPI_Wait.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

enum { PIECE_BYTES = 2 << 20, FEWEST_FOR_ALL_REDUCE = 4 };

typedef enum Stage { STAGE_START, STAGE_SCATTERING, STAGE_SUMMING, STAGE_ENDING } Stage;

// Each rank's bytes in a buffer, as MPI takes them.
typedef struct Layout {
  int *counts, *offsets;
} Layout;

typedef struct MessageTransport {
  Transport transport;
  MPI_Comm communicator;
  int rank, size;
  Stage stage;
  int64_t finished_bytes; // Of the current transfer, if it has no parts.
  Slices slices;
  MPI_Request request;
  Layout sent, received;
  char *outgoing, *incoming; // MPI's offsets are ints, which cannot span a large tensor. So slices are packed here.
  const void **sources;
} MessageTransport;

static void place(Layout layout, int rank, Span span) {
  layout.counts[rank] = (int)span.bytes;
  layout.offsets[rank] = (int)span.offset;
}

// This rank's own data stays where it is.
static void start_all_to_all(MessageTransport *self, const char *source) {
  self->sent.counts[self->rank] = self->received.counts[self->rank] = 0;
  MPI_Ialltoallv(source, self->sent.counts, self->sent.offsets, MPI_BYTE, self->incoming, self->received.counts,
                 self->received.offsets, MPI_BYTE, self->communicator, &self->request);
}

static void start_gather_in_place(MessageTransport *self, char *whole) {
  MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, whole, self->received.counts, self->received.offsets, MPI_BYTE,
                  self->communicator, &self->request);
}

static void reduce_received(MessageTransport *self, const Transfer *transfer, char *result, const char *own,
                            int64_t bytes) {
  for (int peer = 0; peer < self->size; peer++) {
    self->sources[peer] = peer == self->rank ? own : self->incoming + self->received.offsets[peer];
  }
  reduce_sources(transfer, result, self->sources, self->size, bytes);
}

// MPI_DATATYPE_NULL where MPI is not to do the arithmetic.
static MPI_Datatype type_for_all_reduce(const MessageTransport *self, const Transfer *transfer) {
  if (self->size < FEWEST_FOR_ALL_REDUCE) {
    return MPI_DATATYPE_NULL;
  }
  if (transfer->op == REDUCE_OP_BITWISE_OR) {
    return MPI_UINT8_T;
  }
  if (transfer->op != REDUCE_OP_SUM && transfer->op != REDUCE_OP_MEAN) {
    return MPI_DATATYPE_NULL;
  }
  switch (transfer->dtype) {
  case DTYPE_FLOAT32:
    return MPI_FLOAT;
  case DTYPE_FLOAT64:
    return MPI_DOUBLE;
  case DTYPE_INT32:
    return MPI_INT32_T;
  case DTYPE_INT64:
    return MPI_INT64_T;
  default:
    return MPI_DATATYPE_NULL;
  }
}

// In place, Open MPI would reduce to one rank and broadcast.
static void start_all_reduce(MessageTransport *self, const Transfer *transfer, const void *source, int64_t bytes) {
  bool is_or = transfer->op == REDUCE_OP_BITWISE_OR;
  MPI_Iallreduce(source, self->incoming, (int)(is_or ? bytes : bytes / dtype_size(transfer->dtype)),
                 type_for_all_reduce(self, transfer), is_or ? MPI_BOR : MPI_SUM, self->communicator, &self->request);
}

// Whether so many bytes of all ranks together cost less in an all-reduce than a message to each rank does.
static bool is_small(const MessageTransport *self, int64_t bytes) {
  return self->size >= FEWEST_FOR_ALL_REDUCE && bytes <= PIECE_BYTES &&
         bytes <= (int64_t)self->size * SMALL_PIECE_BYTES;
}

// Gathers into the incoming buffer, as `received` lays it out, by or-ing each rank's data with the others' zeros.
static void start_small_gather(MessageTransport *self, const char *own, int64_t all_bytes) {
  memset(self->outgoing, 0, (size_t)all_bytes);
  copy_unless_there(self->outgoing + self->received.offsets[self->rank], own, self->received.counts[self->rank]);
  start_all_reduce(self, &(Transfer){.op = REDUCE_OP_BITWISE_OR}, self->outgoing, all_bytes);
}

// ---- Without parts ----

static Stage start_piece(MessageTransport *self, const Transfer *transfer, const char *source, char *destination,
                         int64_t bytes) {
  if (transfer->op == REDUCE_OP_BROADCAST) {
    copy_unless_there(destination, source, self->rank == transfer->root ? bytes : 0);
    MPI_Ibcast(destination, (int)bytes, MPI_BYTE, transfer->root, self->communicator, &self->request);
    return STAGE_ENDING;
  }
  if (type_for_all_reduce(self, transfer) != MPI_DATATYPE_NULL) {
    start_all_reduce(self, transfer, source, bytes);
    return STAGE_SUMMING;
  }
  if (is_small(self, self->size * bytes)) {
    for (int peer = 0; peer < self->size; peer++) {
      place(self->received, peer, (Span){peer * bytes, bytes});
    }
    start_small_gather(self, source, self->size * bytes);
    return STAGE_SCATTERING;
  }
  int64_t own_bytes = piece_share(bytes, self->rank, self->size).bytes;
  for (int peer = 0; peer < self->size; peer++) {
    place(self->sent, peer, piece_share(bytes, peer, self->size));
    place(self->received, peer, (Span){(peer - (peer > self->rank)) * own_bytes, own_bytes});
  }
  start_all_to_all(self, source);
  return STAGE_SCATTERING;
}

static Progress advance_whole(MessageTransport *self, const Transfer *transfer) {
  int64_t left = transfer_bytes(transfer) - self->finished_bytes;
  int64_t bytes = left < PIECE_BYTES ? left : PIECE_BYTES;
  const char *source = (const char *)transfer->source + self->finished_bytes;
  char *destination = (char *)transfer->destination + self->finished_bytes;
  if (self->stage == STAGE_START) {
    self->stage = start_piece(self, transfer, source, destination, bytes);
    return PROGRESS_MOVED;
  }
  if (self->stage == STAGE_SUMMING) {
    reduce_sources(transfer, destination, (const void *[]){self->incoming}, 1, bytes); // Divides a mean.
  } else if (self->stage == STAGE_SCATTERING) {
    Span own = piece_share(bytes, self->rank, self->size);
    reduce_received(self, transfer, destination + own.offset, source + own.offset, own.bytes);
    if (piece_is_scattered(bytes, self->size)) {
      for (int peer = 0; peer < self->size; peer++) {
        place(self->received, peer, piece_share(bytes, peer, self->size));
      }
      start_gather_in_place(self, destination);
      self->stage = STAGE_ENDING;
      return PROGRESS_MOVED;
    }
  }
  self->stage = STAGE_START;
  self->finished_bytes = bytes == left ? 0 : self->finished_bytes + bytes;
  return bytes == left ? PROGRESS_FINISHED : PROGRESS_MOVED;
}

// ---- With parts ----

static Stage start_small_parts(MessageTransport *self, const Transfer *transfer) {
  slices_cut_next(&self->slices, transfer, PIECE_BYTES);
  if (transfer->scatters) {
    start_all_reduce(self, transfer, transfer->source, transfer_bytes(transfer));
    return STAGE_SUMMING;
  }
  for (int peer = 0; peer < self->size; peer++) {
    place(self->received, peer, self->slices.received[peer]);
  }
  start_small_gather(self, transfer->source, transfer_bytes(transfer));
  return STAGE_ENDING;
}

static Stage start_slices(MessageTransport *self, const Transfer *transfer) {
  if (is_small(self, transfer_bytes(transfer)) &&
      (transfer->op == REDUCE_OP_GATHER || type_for_all_reduce(self, transfer) != MPI_DATATYPE_NULL)) {
    return start_small_parts(self, transfer);
  }
  int64_t size = dtype_size(transfer->dtype), room = PIECE_BYTES / self->size / size * size;
  const char *source = transfer->source;
  slices_cut_next(&self->slices, transfer, room);
  const Span *sent = self->slices.sent;
  for (int peer = 0; peer < self->size; peer++) {
    place(self->sent, peer, (Span){peer * room, sent[peer].bytes});
    place(self->received, peer, (Span){peer * room, self->slices.received[peer].bytes});
    if (transfer->op != REDUCE_OP_GATHER && peer != self->rank) {
      copy_unless_there(self->outgoing + peer * room, source + sent[peer].offset, sent[peer].bytes);
    }
  }
  if (transfer->op == REDUCE_OP_GATHER) {
    copy_unless_there(self->incoming + self->rank * room, source + sent[0].offset, sent[0].bytes);
    start_gather_in_place(self, self->incoming);
  } else {
    start_all_to_all(self, self->outgoing);
  }
  return STAGE_ENDING;
}

static Progress advance_parts(MessageTransport *self, const Transfer *transfer) {
  if (self->stage == STAGE_START) {
    self->stage = start_slices(self, transfer);
    return PROGRESS_MOVED;
  }
  const char *own = (const char *)transfer->source + self->slices.sent[self->rank].offset;
  char *destination = transfer->destination;
  const Span *received = self->slices.received;
  if (self->stage == STAGE_SUMMING) {
    const void *sums = self->incoming + self->slices.sent[self->rank].offset;
    reduce_sources(transfer, destination, &sums, 1, received[0].bytes);
  } else if (transfer->scatters) {
    reduce_received(self, transfer, destination + received[0].offset, own, received[0].bytes);
  } else {
    for (int peer = 0; peer < self->size; peer++) {
      const char *slice = peer == self->rank ? own : self->incoming + self->received.offsets[peer];
      copy_unless_there(destination + received[peer].offset, slice, received[peer].bytes);
    }
  }
  self->stage = STAGE_START;
  return self->slices.are_last ? PROGRESS_FINISHED : PROGRESS_MOVED;
}

static Progress advance(Transport *transport, Transfer *transfer) {
  MessageTransport *self = (MessageTransport *)transport;
  int is_complete = 0;
  MPI_Test(&self->request, &is_complete, MPI_STATUS_IGNORE);
  if (!is_complete) {
    return PROGRESS_STALLED;
  }
  return transfer_has_parts(transfer) ? advance_parts(self, transfer) : advance_whole(self, transfer);
}

static void destroy(Transport *transport) {
  MessageTransport *self = (MessageTransport *)transport;
  slices_free(&self->slices);
  free(self->sent.counts);
  free(self->outgoing);
  free(self->incoming);
  free((void *)self->sources);
  free(self);
}

Transport *transport_over_messages(MPI_Comm communicator) {
  MessageTransport *self = checked_calloc(1, sizeof *self);
  self->transport = (Transport){.name = "MPI messages", .advance = advance, .destroy = destroy};
  self->communicator = communicator;
  self->request = MPI_REQUEST_NULL;
  MPI_Comm_rank(communicator, &self->rank);
  MPI_Comm_size(communicator, &self->size);
  size_t ranks = (size_t)self->size;
  int *numbers = checked_calloc(4 * ranks, sizeof(int));
  self->sent = (Layout){numbers, numbers + ranks};
  self->received = (Layout){numbers + 2 * ranks, numbers + 3 * ranks};
  self->slices = slices_new(self->rank, self->size);
  self->outgoing = checked_calloc(1, PIECE_BYTES);
  // A small piece comes whole from every rank, and shares are rounded up.
  self->incoming = checked_calloc(1, PIECE_BYTES + ranks * SMALL_PIECE_BYTES);
  self->sources = (const void **)checked_calloc(ranks, sizeof(void *));
  return &self->transport;
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
