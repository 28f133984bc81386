#include "comm/transport/hierarchical.h"

#include <stdlib.h>

#include "comm/transport/messages.h"
#include "comm/transport/slices.h"
#include "core/object.h"

enum { PIECE_BYTES = 8 << 20 };

typedef struct Stripe {
  MPI_Comm communicator; // These two only if this rank is in charge of it.
  Transport *transport;
  Span span;      // In the current piece.
  int64_t *parts; // By host.
} Stripe;

typedef struct Hierarchy {
  Transport transport;
  const Hosts *hosts;
  Transport *within_host;
  Transport *flat; // An all-to-all has nothing to combine on the way.
  int stripe_count;
  Stripe *stripes;

  // A piece is a list of transfers, which run one after the other.
  Transfer *steps;
  int step_count, next_step;
  int64_t *host_parts;    // By place: the elements of its stripes.
  int64_t finished_bytes; // Of the current transfer, if it has no parts.
  Slices slices;
  char *packed;            // The slices, by stripe and then by host.
  int64_t *packed_offsets; // In the same order.
} Hierarchy;

static int first_stripe(const Hierarchy *self, int place, int host_size) {
  return (place * self->stripe_count + host_size - 1) / host_size;
}

static int first_stripe_of_rank(const Hierarchy *self, int rank) {
  return first_stripe(self, self->hosts->place_of[rank], self->hosts->sizes[self->hosts->host_of[rank]]);
}

static int place_in_charge(const Hierarchy *self, int stripe) {
  return stripe * hosts_own_size(self->hosts) / self->stripe_count;
}

static Transfer *add_step(Hierarchy *self, const Transfer *transfer, Transport *transport, const void *source,
                          void *destination, int64_t bytes) {
  Transfer *step = &self->steps[self->step_count++];
  *step = (Transfer){.transport = transport,
                     .source = source,
                     .destination = destination,
                     .count = bytes / dtype_size(transfer->dtype),
                     .dtype = transfer->dtype,
                     .op = transfer->op,
                     .contributors = transfer->contributors};
  // A mean divides on one level only. In float16 that is the first, whose sum could overflow.
  if (transfer->op == REDUCE_OP_MEAN && (transport == self->within_host) != (transfer->dtype == DTYPE_FLOAT16)) {
    step->op = REDUCE_OP_SUM;
  }
  return step;
}

// Adds a reduce-scatter or an all-gather of the stripes, once their spans are set.
static void add_step_within_host(Hierarchy *self, const Transfer *transfer, bool scatters, const char *source,
                                 char *destination) {
  int64_t bytes = 0, own = self->stripes[first_stripe_of_rank(self, self->hosts->rank)].span.offset;
  memset(self->host_parts, 0, (size_t)self->stripe_count * sizeof(int64_t));
  for (int stripe = 0; stripe < self->stripe_count; stripe++) {
    self->host_parts[place_in_charge(self, stripe)] += self->stripes[stripe].span.bytes / dtype_size(transfer->dtype);
    bytes += self->stripes[stripe].span.bytes;
  }
  Transfer *step = add_step(self, transfer, self->within_host, source + (scatters ? 0 : own),
                            destination + (scatters ? own : 0), bytes);
  step->op = scatters ? step->op : REDUCE_OP_GATHER;
  step->scatters = scatters;
  step->parts = self->host_parts;
}

static void plan_whole(Hierarchy *self, const Transfer *transfer) {
  const Hosts *hosts = self->hosts;
  int64_t left = transfer_bytes(transfer) - self->finished_bytes, bytes = left < PIECE_BYTES ? left : PIECE_BYTES;
  const char *source = (const char *)transfer->source + self->finished_bytes;
  char *destination = (char *)transfer->destination + self->finished_bytes;
  self->finished_bytes = bytes == left ? 0 : self->finished_bytes + bytes;
  for (int stripe = 0; stripe < self->stripe_count; stripe++) {
    self->stripes[stripe].span = even_share(bytes, stripe, self->stripe_count);
  }
  int root_host = transfer->op == REDUCE_OP_BROADCAST ? hosts->host_of[transfer->root] : -1;
  bool has_root = root_host == hosts->host_of[hosts->rank];
  if (has_root) {
    add_step(self, transfer, self->within_host, source, destination, bytes)->root = hosts->place_of[transfer->root];
  } else if (root_host < 0) {
    add_step_within_host(self, transfer, true, source, destination);
  }
  for (const Stripe *stripe = self->stripes; stripe < self->stripes + self->stripe_count; stripe++) {
    if (stripe->transport) {
      char *data = destination + stripe->span.offset;
      add_step(self, transfer, stripe->transport, data, data, stripe->span.bytes)->root = root_host;
    }
  }
  if (!has_root) {
    add_step_within_host(self, transfer, false, destination, destination);
  }
}

// Sets the stripes' parts and spans, and where each rank's slice is packed.
static void lay_out_slices(Hierarchy *self, const Span *slices, int64_t size) {
  const Hosts *hosts = self->hosts;
  for (int rank = 0; rank < hosts->ranks; rank++) {
    self->stripes[first_stripe_of_rank(self, rank)].parts[hosts->host_of[rank]] = slices[rank].bytes / size;
  }
  int64_t offset = 0;
  for (int stripe = 0; stripe < self->stripe_count; stripe++) {
    int64_t start = offset;
    for (int host = 0; host < hosts->count; host++) {
      self->packed_offsets[stripe * hosts->count + host] = offset;
      offset += self->stripes[stripe].parts[host] * size;
    }
    self->stripes[stripe].span = (Span){start, offset - start};
  }
}

static char *packed_slice(const Hierarchy *self, int rank) {
  const Hosts *hosts = self->hosts;
  return self->packed + self->packed_offsets[first_stripe_of_rank(self, rank) * hosts->count + hosts->host_of[rank]];
}

static void plan_slices(Hierarchy *self, const Transfer *transfer) {
  int64_t size = dtype_size(transfer->dtype);
  slices_cut_next(&self->slices, transfer, PIECE_BYTES / self->hosts->ranks / size * size);
  const Span *sent = self->slices.sent, *received = self->slices.received;
  const char *source = transfer->source;
  lay_out_slices(self, transfer->scatters ? sent : received, size);
  if (transfer->scatters) {
    for (int rank = 0; rank < self->hosts->ranks; rank++) {
      copy_unless_there(packed_slice(self, rank), source + sent[rank].offset, sent[rank].bytes);
    }
    add_step_within_host(self, transfer, true, self->packed, self->packed);
  }
  for (const Stripe *stripe = self->stripes; stripe < self->stripes + self->stripe_count; stripe++) {
    if (stripe->transport) {
      char *whole = self->packed + stripe->span.offset;
      Transfer *step =
          add_step(self, transfer, stripe->transport, transfer->scatters ? whole : source + sent[0].offset,
                   transfer->scatters ? (char *)transfer->destination + received[0].offset : whole, stripe->span.bytes);
      step->scatters = transfer->scatters;
      step->parts = stripe->parts;
    }
  }
  if (!transfer->scatters) {
    add_step_within_host(self, transfer, false, self->packed, self->packed);
  }
}

static Progress advance(Transport *transport, Transfer *transfer) {
  Hierarchy *self = (Hierarchy *)transport;
  if (transfer->op == REDUCE_OP_ALL_TO_ALL) {
    return self->flat->advance(self->flat, transfer);
  }
  if (self->step_count == 0) {
    (transfer_has_parts(transfer) ? plan_slices : plan_whole)(self, transfer);
  }
  Transfer *step = &self->steps[self->next_step];
  Progress progress = transfer_is_empty(step) ? PROGRESS_FINISHED : step->transport->advance(step->transport, step);
  if (progress != PROGRESS_FINISHED) {
    return progress;
  }
  if (++self->next_step < self->step_count) {
    return PROGRESS_MOVED;
  }
  self->step_count = self->next_step = 0;
  for (int rank = 0; transfer->op == REDUCE_OP_GATHER && rank < self->hosts->ranks; rank++) {
    Span slice = self->slices.received[rank];
    copy_unless_there((char *)transfer->destination + slice.offset, packed_slice(self, rank), slice.bytes);
  }
  bool is_last = transfer_has_parts(transfer) ? self->slices.are_last : self->finished_bytes == 0;
  return is_last ? PROGRESS_FINISHED : PROGRESS_MOVED;
}

static void destroy(Transport *transport) {
  Hierarchy *self = (Hierarchy *)transport;
  for (Stripe *stripe = self->stripes; stripe < self->stripes + self->stripe_count; stripe++) {
    if (stripe->transport) {
      stripe->transport->destroy(stripe->transport);
      MPI_Comm_free(&stripe->communicator);
    }
    free(stripe->parts);
  }
  self->within_host->destroy(self->within_host);
  self->flat->destroy(self->flat);
  slices_free(&self->slices);
  free(self->stripes);
  free(self->steps);
  free(self->host_parts);
  free(self->packed);
  free(self->packed_offsets);
  free(self);
}

Transport *transport_in_two_levels(MPI_Comm communicator, const Hosts *hosts, Transport *within_host) {
  Hierarchy *self = checked_calloc(1, sizeof *self);
  self->transport = (Transport){.name = "MPI messages and shared memory", .advance = advance, .destroy = destroy};
  self->hosts = hosts;
  self->within_host = within_host;
  self->flat = transport_over_messages(communicator);
  for (int host = 0; host < hosts->count; host++) {
    self->stripe_count = hosts->sizes[host] > self->stripe_count ? hosts->sizes[host] : self->stripe_count;
  }
  size_t stripes = (size_t)self->stripe_count;
  self->stripes = checked_calloc(stripes, sizeof(Stripe));
  self->steps = checked_calloc(stripes + 2, sizeof(Transfer));
  self->host_parts = checked_calloc(stripes, sizeof(int64_t));
  self->slices = slices_new(hosts->rank, hosts->ranks);
  self->packed = checked_calloc(1, PIECE_BYTES);
  self->packed_offsets = checked_calloc(stripes * (size_t)hosts->count, sizeof(int64_t));
  for (int number = 0; number < self->stripe_count; number++) {
    Stripe *stripe = &self->stripes[number];
    bool is_own = place_in_charge(self, number) == hosts_own_place(hosts);
    stripe->parts = checked_calloc((size_t)hosts->count, sizeof(int64_t));
    MPI_Comm_split(communicator, is_own ? 0 : MPI_UNDEFINED, hosts->host_of[hosts->rank], &stripe->communicator);
    stripe->transport = is_own ? transport_over_messages(stripe->communicator) : NULL;
  }
  return &self->transport;
}
