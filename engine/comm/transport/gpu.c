#include "comm/transport/gpu.h"

#include <stdlib.h>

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
  int64_t done; // Elements.
  bool is_staging;
  Transfer piece; // Its destination is set while the host's transport has it.
} GpuTransport;

static Progress move_directly(Transport *base, Transfer *transfer) {
  static const ExchangeKind kinds[] = {[REDUCE_OP_SUM] = EXCHANGE_SUM,
                                       [REDUCE_OP_MEAN] = EXCHANGE_SUM,
                                       [REDUCE_OP_MAX] = EXCHANGE_MAX,
                                       [REDUCE_OP_MIN] = EXCHANGE_MIN,
                                       [REDUCE_OP_BROADCAST] = EXCHANGE_BROADCAST,
                                       [REDUCE_OP_GATHER] = EXCHANGE_GATHER};
  GpuTransport *self = (GpuTransport *)base;
  Exchange exchange = {.kind = kinds[transfer->op],
                       .source = transfer->source,
                       .destination = transfer->destination,
                       .count = transfer->count,
                       .dtype = transfer->dtype,
                       .root = transfer->root,
                       .divisor = transfer->op == REDUCE_OP_MEAN ? transfer->contributors : 1,
                       .parts = transfer->parts};
  return self->kernels->exchange(self->link, &exchange) ? PROGRESS_FINISHED : PROGRESS_STALLED;
}

static Progress move_piece(Transport *base, Transfer *transfer) {
  GpuTransport *self = (GpuTransport *)base;
  Transfer *piece = &self->piece;
  int64_t size = dtype_size(transfer->dtype), offset = self->done * size;
  if (!self->is_staging) {
    int64_t rest = transfer->count - self->done, most = DEVICE_COMM_STAGING_BYTES / size;
    *piece = (Transfer){.transport = self->host,
                        .count = rest < most ? rest : most,
                        .dtype = transfer->dtype,
                        .op = transfer->op,
                        .root = transfer->root,
                        .contributors = transfer->contributors};
    if (transfer->op != REDUCE_OP_BROADCAST || transfer->root == self->rank) {
      self->kernels->stage(self->link, (const char *)transfer->source + offset, transfer_bytes(piece));
    }
    self->is_staging = true;
  }
  if (!piece->destination) {
    piece->source = piece->destination = self->kernels->staged(self->link);
  }
  Progress progress = piece->destination ? piece->transport->advance(piece->transport, piece) : PROGRESS_STALLED;
  if (progress != PROGRESS_FINISHED) {
    return progress;
  }
  self->kernels->unstage(self->link, (char *)transfer->destination + offset, transfer_bytes(piece));
  self->is_staging = false;
  self->done = (self->done + piece->count) % transfer->count;
  return self->done == 0 ? PROGRESS_FINISHED : PROGRESS_MOVED;
}

static Progress move_through_host(Transport *base, Transfer *transfer) {
  return transport_advance_in_parts(base, transfer, ((GpuTransport *)base)->ranks, move_piece);
}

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
  return &self->base;
}
