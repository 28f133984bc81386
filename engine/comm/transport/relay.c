#include "comm/transport/relay.h"

#include <stdlib.h>

#include "comm/transport/reduce.h"
#include "core/object.h"

enum { PIECE_BYTES = 512 << 10, MOST_SLOTS = 32, STRIPE_ALIGNMENT = 64 };

typedef enum Stage { STAGE_FREE, STAGE_SCATTERING, STAGE_AWAITING_RESULT, STAGE_GATHERING } Stage;

// One piece on its way. Piece k has slot k % slot_count on every rank, and a slot has a tag of its own.
typedef struct Slot {
  Stage stage;
  int tag;
  Span piece;
  MPI_Request *requests;
  int request_count;
  char *received; // Of a leader: a stripe for each rank of the host. Its own holds the running total.
} Slot;

typedef struct Relay {
  Transport transport;
  MPI_Comm communicator;
  int hosts, stripes;
  int first_rank, host_size, place; // Of this host, and this rank's position on it.
  int previous, next;               // The leaders of this rank's stripe on those hosts, or MPI_PROC_NULL.
  double direct_load;               // How often a direct exchange sends the data over the busiest link.
  const void **sources;
  int64_t started, finished; // Pieces of the current transfer.
  int slot_count;
  Slot slots[];
} Relay;

static int64_t piece_count(const Transfer *transfer) {
  return (transfer_bytes(transfer) + PIECE_BYTES - 1) / PIECE_BYTES;
}

static int64_t stripe_bytes(const Relay *self, int64_t piece_bytes) {
  int64_t unit = (int64_t)self->stripes * STRIPE_ALIGNMENT;
  return (piece_bytes + unit - 1) / unit * STRIPE_ALIGNMENT;
}

static Span stripe_of(const Relay *self, const Slot *slot, int stripe) {
  int64_t all = slot->piece.bytes, each = stripe_bytes(self, all);
  int64_t start = each * stripe < all ? each * stripe : all;
  return (Span){slot->piece.offset + start, each < all - start ? each : all - start};
}

static bool is_leader(const Relay *self) { return self->place < self->stripes; }

static char *received_from(const Relay *self, const Slot *slot, int place) {
  return slot->received + place * stripe_bytes(self, PIECE_BYTES);
}

static void send_to(const Relay *self, Slot *slot, int peer, const char *data, int64_t bytes) {
  MPI_Isend(data, (int)bytes, MPI_BYTE, peer, slot->tag, self->communicator, &slot->requests[slot->request_count++]);
}

static void receive_from(const Relay *self, Slot *slot, int peer, char *data, int64_t bytes) {
  MPI_Irecv(data, (int)bytes, MPI_BYTE, peer, slot->tag, self->communicator, &slot->requests[slot->request_count++]);
}

static void scatter_stripes(const Relay *self, Slot *slot, const Transfer *transfer) {
  for (int place = 0; place < self->host_size; place++) {
    if (is_leader(self)) {
      int peer = place == self->place ? self->previous : self->first_rank + place;
      receive_from(self, slot, peer, received_from(self, slot, place), stripe_of(self, slot, self->place).bytes);
    }
    if (place < self->stripes && place != self->place) {
      Span theirs = stripe_of(self, slot, place);
      send_to(self, slot, self->first_rank + place, (const char *)transfer->source + theirs.offset, theirs.bytes);
    }
  }
}

static void add_and_pass_on(const Relay *self, Slot *slot, const Transfer *transfer) {
  Span own = stripe_of(self, slot, self->place);
  char *total = received_from(self, slot, self->place), *result = (char *)transfer->destination + own.offset;
  int count = 0;
  if (self->previous != MPI_PROC_NULL) {
    self->sources[count++] = total;
  }
  for (int place = 0; place < self->host_size; place++) {
    self->sources[count++] =
        place == self->place ? (const char *)transfer->source + own.offset : received_from(self, slot, place);
  }
  if (self->next == MPI_PROC_NULL) {
    reduce_sources(transfer, result, self->sources, count, own.bytes);
    return;
  }
  Transfer partial = *transfer;
  partial.op = partial.op == REDUCE_OP_MEAN ? REDUCE_OP_SUM : partial.op;
  reduce_sources(&partial, total, self->sources, count, own.bytes);
  receive_from(self, slot, self->next, result, own.bytes);
  send_to(self, slot, self->next, total, own.bytes);
}

static void gather_stripes(const Relay *self, Slot *slot, const Transfer *transfer) {
  char *destination = transfer->destination;
  for (int place = 0; place < self->host_size; place++) {
    if (is_leader(self)) {
      Span own = stripe_of(self, slot, self->place);
      int peer = place == self->place ? self->previous : self->first_rank + place;
      send_to(self, slot, peer, destination + own.offset, own.bytes);
    }
    if (place < self->stripes && place != self->place) {
      Span theirs = stripe_of(self, slot, place);
      receive_from(self, slot, self->first_rank + place, destination + theirs.offset, theirs.bytes);
    }
  }
}

// Returns whether the slot moved on.
static bool advance_slot(Relay *self, Slot *slot, const Transfer *transfer) {
  int have_arrived = 0;
  if (slot->stage != STAGE_FREE) {
    MPI_Testall(slot->request_count, slot->requests, &have_arrived, MPI_STATUSES_IGNORE);
  }
  if (!have_arrived) {
    return false;
  }
  slot->request_count = 0;
  if (slot->stage == STAGE_SCATTERING) {
    if (is_leader(self)) {
      add_and_pass_on(self, slot, transfer);
    }
    slot->stage = STAGE_AWAITING_RESULT;
  } else if (slot->stage == STAGE_AWAITING_RESULT) {
    gather_stripes(self, slot, transfer);
    slot->stage = STAGE_GATHERING;
  } else {
    slot->stage = STAGE_FREE;
    self->finished++;
  }
  return true;
}

static Progress advance(Transport *transport, Transfer *transfer) {
  Relay *self = (Relay *)transport;
  Slot *vacant = &self->slots[self->started % self->slot_count];
  bool has_moved = self->started < piece_count(transfer) && vacant->stage == STAGE_FREE;
  if (has_moved) {
    int64_t offset = self->started++ * PIECE_BYTES, left = transfer_bytes(transfer) - offset;
    vacant->piece = (Span){offset, left < PIECE_BYTES ? left : PIECE_BYTES};
    vacant->stage = STAGE_SCATTERING;
    scatter_stripes(self, vacant, transfer);
  }
  for (int i = 0; i < self->slot_count; i++) {
    has_moved |= advance_slot(self, &self->slots[i], transfer);
  }
  if (self->finished == piece_count(transfer)) {
    self->started = self->finished = 0;
    return PROGRESS_FINISHED;
  }
  return has_moved ? PROGRESS_MOVED : PROGRESS_STALLED;
}

bool relay_suits(const Transport *relay, const Transfer *transfer) {
  const Relay *self = (const Relay *)relay;
  // A running total of 16-bit numbers would be rounded on every host, and not once.
  bool is_rounded = (transfer->dtype == DTYPE_FLOAT16 || transfer->dtype == DTYPE_BFLOAT16) &&
                    (transfer->op == REDUCE_OP_SUM || transfer->op == REDUCE_OP_MEAN);
  if (is_rounded || transfer->op == REDUCE_OP_BROADCAST || transfer->op == REDUCE_OP_GATHER) {
    return false;
  }
  // Both in the time that a piece takes over one link. The relay's last piece has to go there and back.
  double pieces = (double)transfer_bytes(transfer) / PIECE_BYTES;
  double relayed = pieces * (self->hosts > 2 ? 2 : 1) + 2 * (self->hosts - 1);
  return relayed < pieces * self->direct_load;
}

static void destroy(Transport *transport) {
  Relay *self = (Relay *)transport;
  for (int i = 0; i < self->slot_count; i++) {
    free((void *)self->slots[i].requests);
    free(self->slots[i].received);
  }
  free((void *)self->sources);
  free(self);
}

// Fills in each host's first rank, and then the number of ranks. Returns the number of hosts, or 0 if some host's
// ranks are not consecutive.
static int find_hosts(MPI_Comm communicator, int rank, int size, int *starts) {
  MPI_Comm host = MPI_COMM_NULL;
  int lowest = rank, hosts = 0;
  MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Allreduce(MPI_IN_PLACE, &lowest, 1, MPI_INT, MPI_MIN, host);
  MPI_Comm_free(&host);
  MPI_Allgather(&lowest, 1, MPI_INT, starts, 1, MPI_INT, communicator);
  for (int other = 0; other < size; other++) {
    if (starts[other] == other) {
      starts[hosts++] = other;
    } else if (starts[other] != starts[hosts - 1]) {
      return 0;
    }
  }
  starts[hosts] = size;
  return hosts;
}

static void find_neighbours(Relay *self, int rank, const int *starts) {
  int size = self->stripes = starts[self->hosts];
  for (int host = 0; host < self->hosts; host++) {
    int host_size = starts[host + 1] - starts[host];
    double load = 2.0 * host_size * (size - host_size) / size;
    self->direct_load = load > self->direct_load ? load : self->direct_load;
    self->stripes = host_size < self->stripes ? host_size : self->stripes;
    if (rank >= starts[host] && rank < starts[host + 1]) {
      self->first_rank = starts[host];
      self->host_size = host_size;
      self->place = rank - starts[host];
      self->previous = host > 0 ? starts[host - 1] + self->place : MPI_PROC_NULL;
      self->next = host + 1 < self->hosts ? starts[host + 1] + self->place : MPI_PROC_NULL;
    }
  }
}

static Relay *relay_new(MPI_Comm communicator, int rank, int hosts, const int *starts) {
  int slot_count = 2 * hosts + 2 < MOST_SLOTS ? 2 * hosts + 2 : MOST_SLOTS;
  Relay *self = checked_calloc(1, sizeof *self + (size_t)slot_count * sizeof(Slot));
  self->transport = (Transport){.advance = advance, .destroy = destroy};
  self->communicator = communicator;
  self->hosts = hosts;
  self->slot_count = slot_count;
  find_neighbours(self, rank, starts);
  size_t host_ranks = (size_t)self->host_size;
  self->sources = (const void **)checked_calloc(host_ranks + 1, sizeof(void *));
  for (int i = 0; i < slot_count; i++) {
    Slot *slot = &self->slots[i];
    slot->tag = TAG_FIRST_RELAY + i;
    slot->requests = (MPI_Request *)checked_calloc(2 * host_ranks, sizeof(MPI_Request));
    slot->received = is_leader(self) ? checked_calloc(host_ranks, (size_t)stripe_bytes(self, PIECE_BYTES)) : NULL;
  }
  return self;
}

Transport *transport_over_relay(MPI_Comm communicator) {
  int rank = 0, size = 0;
  MPI_Comm_rank(communicator, &rank);
  MPI_Comm_size(communicator, &size);
  int *starts = pool_allocate((size_t)size + 1, sizeof(int));
  int hosts = find_hosts(communicator, rank, size, starts);
  return hosts > 1 && hosts < size ? &relay_new(communicator, rank, hosts, starts)->transport : NULL;
}
