#include "comm/transport/gpu.h"

#include <stdlib.h>

#include "comm/transport/slices.h"
#include "core/object.h"

typedef struct GpuTransport {
  Transport base;
  const CollectiveKernels *kernels;
  DeviceComm *link;
  Progress (*move)(Transport *self, Transfer *transfer);
  bool has_begun;

  // Only for copies through the host.
  Transport *host;
  int rank, ranks;
  Slices slices;
  int64_t *piece_parts; // What the piece's parts and received parts point to.
  int64_t done;         // Bytes of a transfer without parts.
  bool is_staging;
  Transfer piece; // Its destination is set while the host's transport has it.

  // Only for a pair, until it has chosen its way.
  GpuAddress addresses[2];
  char id[DEVICE_COMM_ID_BYTES];
  int introductions; // How many of those three have been broadcast.
} GpuTransport;

static Progress move_directly(Transport *base, Transfer *transfer) {
  static const ExchangeKind kinds[] = {[REDUCE_OP_SUM] = EXCHANGE_SUM,
                                       [REDUCE_OP_MEAN] = EXCHANGE_SUM,
                                       [REDUCE_OP_MAX] = EXCHANGE_MAX,
                                       [REDUCE_OP_MIN] = EXCHANGE_MIN,
                                       [REDUCE_OP_BROADCAST] = EXCHANGE_BROADCAST,
                                       [REDUCE_OP_GATHER] = EXCHANGE_GATHER,
                                       [REDUCE_OP_ALL_TO_ALL] = EXCHANGE_ALL_TO_ALL};
  GpuTransport *self = (GpuTransport *)base;
  Exchange exchange = {.kind = kinds[transfer->op],
                       .source = transfer->source,
                       .destination = transfer->destination,
                       .count = transfer->count,
                       .dtype = transfer->dtype,
                       .scatters = transfer->scatters,
                       .root = transfer->root,
                       .divisor = transfer->op == REDUCE_OP_MEAN ? transfer->contributors : 1,
                       .parts = transfer->parts,
                       .received_parts = transfer->received_parts};
  return self->kernels->exchange(self->link, &exchange) ? PROGRESS_FINISHED : PROGRESS_STALLED;
}

// ---- Through the host ----

// A piece goes from the first half of the pinned memory to the second.
enum { HALF_BYTES = DEVICE_COMM_STAGING_BYTES / 2 };

static void stage_whole(GpuTransport *self, const Transfer *transfer) {
  int64_t rest = transfer_bytes(transfer) - self->done, bytes = rest < HALF_BYTES ? rest : HALF_BYTES;
  self->piece.count = bytes / dtype_size(transfer->dtype);
  if (transfer->op != REDUCE_OP_BROADCAST || transfer->root == self->rank) {
    self->kernels->stage(self->link, 0, (const char *)transfer->source + self->done, bytes);
  }
}

// Returns whether the piece was the last.
static bool unstage_whole(GpuTransport *self, const Transfer *transfer) {
  int64_t bytes = transfer_bytes(&self->piece);
  if (transfer->op != REDUCE_OP_BROADCAST || transfer->root != self->rank ||
      transfer->source != transfer->destination) {
    self->kernels->unstage(self->link, (char *)transfer->destination + self->done, HALF_BYTES, bytes);
  }
  self->done = (self->done + bytes) % transfer_bytes(transfer);
  return self->done == 0;
}

static void stage_slices(GpuTransport *self, const Transfer *transfer) {
  int64_t size = dtype_size(transfer->dtype), room = HALF_BYTES / self->ranks / size * size, staged = 0;
  int64_t *sent_parts = self->piece_parts, *received_parts = sent_parts + self->ranks;
  bool is_gather = transfer->op == REDUCE_OP_GATHER;
  slices_cut_next(&self->slices, transfer, room);
  Transfer *piece = &self->piece;
  piece->parts = is_gather ? received_parts : sent_parts;
  piece->received_parts = received_parts;
  piece->longest_part = transfer->longest_part < room / size ? transfer->longest_part : room / size;
  piece->count = 0;
  for (int peer = 0; peer < self->ranks; peer++) {
    Span sent = self->slices.sent[peer];
    sent_parts[peer] = sent.bytes / size;
    received_parts[peer] = self->slices.received[peer].bytes / size;
    piece->count += piece->parts[peer];
    if (sent.bytes > 0 && (!is_gather || peer == self->rank)) {
      self->kernels->stage(self->link, staged, (const char *)transfer->source + sent.offset, sent.bytes);
      staged += sent.bytes;
    }
  }
}

static bool unstage_slices(GpuTransport *self, const Transfer *transfer) {
  int64_t staged = HALF_BYTES;
  for (int peer = 0; peer < (transfer->scatters ? 1 : self->ranks); peer++) {
    Span received = self->slices.received[peer];
    if (received.bytes > 0) {
      self->kernels->unstage(self->link, (char *)transfer->destination + received.offset, staged, received.bytes);
      staged += received.bytes;
    }
  }
  return self->slices.are_last;
}

static Progress move_through_host(Transport *base, Transfer *transfer) {
  GpuTransport *self = (GpuTransport *)base;
  Transfer *piece = &self->piece;
  if (!self->is_staging) {
    *piece = *transfer;
    piece->destination = NULL;
    (transfer_has_parts(transfer) ? stage_slices : stage_whole)(self, transfer);
    self->is_staging = true;
  }
  if (!piece->destination) {
    char *staging = self->kernels->staged(self->link);
    if (!staging) {
      return PROGRESS_STALLED;
    }
    piece->source = staging;
    piece->destination = staging + HALF_BYTES;
  }
  Progress progress = self->host->advance(self->host, piece);
  if (progress != PROGRESS_FINISHED) {
    return progress;
  }
  self->is_staging = false;
  bool was_last = (transfer_has_parts(transfer) ? unstage_slices : unstage_whole)(self, transfer);
  return was_last ? PROGRESS_FINISHED : PROGRESS_MOVED;
}

// ---- Choosing, for a pair ----

static bool may_use_nccl(const GpuAddress *first, const GpuAddress *second) {
  return first->allows_nccl && second->allows_nccl &&
         (strcmp(first->host, second->host) != 0 || memcmp(first->uuid, second->uuid, DEVICE_UUID_BYTES) != 0);
}

static Progress choose_way(Transport *base, Transfer *transfer) {
  (void)transfer;
  GpuTransport *self = (GpuTransport *)base;
  bool sends_id = self->introductions == 2;
  void *data = sends_id ? (void *)self->id : &self->addresses[self->introductions];
  Transfer introduction = {.source = data,
                           .destination = data,
                           .count = sends_id ? sizeof self->id : sizeof(GpuAddress),
                           .dtype = DTYPE_UINT8,
                           .op = REDUCE_OP_BROADCAST,
                           .root = self->introductions % 2};
  Progress progress = self->host->advance(self->host, &introduction);
  if (progress != PROGRESS_FINISHED) {
    return progress;
  }
  self->introductions++;
  if (sends_id) {
    self->kernels->connect(self->link, self->id);
    self->move = move_directly;
  } else if (self->introductions == 2 && !may_use_nccl(&self->addresses[0], &self->addresses[1])) {
    self->move = move_through_host;
  } else if (self->introductions == 2 && self->rank == 0) {
    self->kernels->make_id(self->link, self->id);
  }
  return PROGRESS_MOVED;
}

// ---- Either way ----

static Progress advance(Transport *base, Transfer *transfer) {
  GpuTransport *self = (GpuTransport *)base;
  if (!self->has_begun) {
    self->kernels->begin(self->link, transfer->marker);
  }
  Progress progress = self->move(base, transfer);
  self->has_begun = progress != PROGRESS_FINISHED;
  if (progress == PROGRESS_FINISHED) {
    self->kernels->end(self->link, transfer->marker);
  }
  return progress;
}

static void conclude(Transport *base, Transfer *transfer) {
  GpuTransport *self = (GpuTransport *)base;
  self->kernels->rejoin(self->link, transfer->marker);
}

static void prepare(Transport *base, Transfer *transfer) {
  GpuTransport *self = (GpuTransport *)base;
  transfer->marker = self->kernels->mark(self->link);
}

static void destroy(Transport *base) {
  GpuTransport *self = (GpuTransport *)base;
  self->kernels->close(self->link);
  slices_free(&self->slices);
  free(self->piece_parts);
  free(self);
}

static GpuTransport *gpu_transport_new(const char *name, const CollectiveKernels *kernels, DeviceComm *link) {
  GpuTransport *self = checked_calloc(1, sizeof *self);
  self->base =
      (Transport){.name = name, .advance = advance, .prepare = prepare, .conclude = conclude, .destroy = destroy};
  self->kernels = kernels;
  self->link = link;
  return self;
}

Transport *transport_over_nccl(const CollectiveKernels *kernels, DeviceComm *link) {
  GpuTransport *self = gpu_transport_new("NCCL", kernels, link);
  self->move = move_directly;
  return &self->base;
}

Transport *transport_through_host(const CollectiveKernels *kernels, DeviceComm *link, Transport *host, int rank,
                                  int ranks) {
  GpuTransport *self = gpu_transport_new("copies through the host", kernels, link);
  self->move = move_through_host;
  self->host = host;
  self->rank = rank;
  self->ranks = ranks;
  self->slices = slices_new(rank, ranks);
  self->piece_parts = checked_calloc(2 * (size_t)ranks, sizeof(int64_t));
  return &self->base;
}

Transport *transport_between_two_gpus(const CollectiveKernels *kernels, DeviceComm *link, Transport *host, int rank,
                                      const GpuAddress *own) {
  GpuTransport *self = (GpuTransport *)transport_through_host(kernels, link, host, rank, 2);
  self->move = choose_way;
  self->addresses[rank] = *own;
  return &self->base;
}
