// Transfers of GPU memory: over NCCL, or through pinned memory and the host's transport where ranks share a GPU,
// which NCCL refuses. Either way they run on the device's exchange stream (backend/collectives.h).
#include "comm/gpu_transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/collectives.h"
#include "backend/devices.h"
#include "comm/collective.h"
#include "comm/progress.h"
#include "comm/watch.h"

typedef struct GpuTransport {
  Transport base;
  const Group *group;
  const CollectiveKernels *kernels;
  DeviceComm *link;
  Progress (*move)(Transport *self, Transfer *transfer);
  bool has_begun;

  // On the way through the host.
  int64_t done; // Elements.
  bool is_staging;
  Transfer piece; // Its destination is set while the host's transport has it.
} GpuTransport;

static Progress move_directly(Transport *base, Transfer *transfer) {
  static const ExchangeKind kinds[] = {
      [COMBINE_SUM] = EXCHANGE_SUM, [COMBINE_MEAN] = EXCHANGE_SUM,       [COMBINE_MAX] = EXCHANGE_MAX,
      [COMBINE_MIN] = EXCHANGE_MIN, [COMBINE_ROOT] = EXCHANGE_BROADCAST, [COMBINE_GATHER] = EXCHANGE_GATHER};
  GpuTransport *self = (GpuTransport *)base;
  Exchange exchange = {.kind = kinds[transfer->combination],
                       .source = transfer->source,
                       .destination = transfer->destination,
                       .count = transfer->count,
                       .dtype = transfer->dtype,
                       .root = transfer->root,
                       .divisor = transfer->combination == COMBINE_MEAN ? transfer->contributors : 1,
                       .parts = transfer->parts};
  return self->kernels->exchange(self->link, &exchange) ? PROGRESS_FINISHED : PROGRESS_STALLED;
}

static Progress move_piece(Transport *base, Transfer *transfer) {
  GpuTransport *self = (GpuTransport *)base;
  Transfer *piece = &self->piece;
  int64_t size = dtype_size(transfer->dtype), offset = self->done * size;
  if (!self->is_staging) {
    int64_t rest = transfer->count - self->done, most = DEVICE_COMM_STAGING_BYTES / size;
    *piece = (Transfer){.transport = self->group->host_transport,
                        .count = rest < most ? rest : most,
                        .dtype = transfer->dtype,
                        .combination = transfer->combination,
                        .root = transfer->root,
                        .contributors = transfer->contributors};
    if (transfer->combination != COMBINE_ROOT || transfer->root == self->group->rank) {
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
  return transport_advance_in_parts(base, transfer, ((GpuTransport *)base)->group->size, move_piece);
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

static int own_world_rank;

// Where a rank is, and what it was asked to use.
typedef struct Seat {
  char host[256], uuid[DEVICE_UUID_BYTES], wanted[32];
} Seat;

static const Seat *gather_seats(Group *group, const GpuTransport *self) {
  Seat *seats = pool_allocate((size_t)group->size, sizeof(Seat)), own = {0};
  const char *wanted = getenv("DDP_GPU_TRANSPORT");
  (void)snprintf(own.wanted, sizeof own.wanted, "%s", wanted ? wanted : "");
  gethostname(own.host, sizeof own.host - 1);
  self->kernels->identify(self->link, own.uuid);
  Request call = collective_on_host(group, "comparing the ranks' GPUs", seats, group->size * (int64_t)sizeof(Seat),
                                    DTYPE_UINT8, COMBINE_GATHER);
  collective_set_part(group, &call, &own, sizeof own);
  collective_run(group, &call);
  const char *first = seats[0].wanted;
  for (int rank = 1; rank < group->size; rank++) {
    REQUIRE(strcmp(seats[rank].wanted, first) == 0,
            "DDP_GPU_TRANSPORT is \"%s\" on rank %d, but \"%s\" on rank %d; give all ranks the same", first,
            group->world_ranks[0], seats[rank].wanted, group->world_ranks[rank]);
  }
  REQUIRE(!*first || strcmp(first, "nccl") == 0 || strcmp(first, "host") == 0,
          "DDP_GPU_TRANSPORT is \"%s\", but must be \"nccl\" or \"host\", or not be set", first);
  return seats;
}

static bool are_on_one_host(const Seat *a, const Seat *b) { return strcmp(a->host, b->host) == 0; }

static bool find_sharers(const Group *group, const Seat *seats, int world_ranks[2]) {
  for (int second = 1; second < group->size; second++) {
    for (int first = 0; first < second; first++) {
      if (memcmp(seats[first].uuid, seats[second].uuid, DEVICE_UUID_BYTES) == 0 &&
          are_on_one_host(&seats[first], &seats[second])) {
        world_ranks[0] = group->world_ranks[first];
        world_ranks[1] = group->world_ranks[second];
        return true;
      }
    }
  }
  return false;
}

// NCCL takes two ranks on one GPU if it believes them to be on different hosts. They then talk over sockets.
static void pose_as_own_host(const Group *group, const Seat *seats) {
  bool is_one_host = true;
  for (int rank = 1; rank < group->size; rank++) {
    is_one_host &= are_on_one_host(&seats[0], &seats[rank]);
  }
  setenv("NCCL_HOSTID", pool_format("ddp-lua-rank-%d", own_world_rank), true);
  if (is_one_host) {
    setenv("NCCL_SOCKET_IFNAME", "lo", false);
    setenv("NCCL_IB_DISABLE", "1", false);
  }
}

static void connect_ranks(Group *group, const GpuTransport *self) {
  char token[DEVICE_COMM_ID_BYTES] = {0};
  if (group->rank == 0) {
    self->kernels->make_id(self->link, token);
  }
  Request call = collective_on_host(group, "starting NCCL", token, sizeof token, DTYPE_UINT8, COMBINE_ROOT);
  collective_set_root(group, &call, 0);
  collective_run(group, &call);
  self->kernels->connect(self->link, token);
}

static void announce_fallback(const Group *group, const int sharers[2]) {
  static bool is_known;
  if (!is_known && group->rank == 0) {
    (void)fprintf(stderr,
                  "ddp-lua: ranks %d and %d share a GPU, so collectives go through the host's memory, which is slower "
                  "than NCCL; start at most one rank for each GPU\n",
                  sharers[0], sharers[1]);
  }
  is_known = true;
}

static void destroy_unless_kept(void *held) {
  GpuTransport **self = held;
  if (*self) {
    destroy(&(*self)->base);
  }
}

Transport *gpu_transport_new(Group *group, Device device) {
  const CollectiveKernels *kernels = backend_for(device)->collectives;
  own_world_rank = group->world_ranks[group->rank];
  GpuTransport **unfinished = (GpuTransport **)pool_allocate(1, sizeof(GpuTransport *));
  GpuTransport *self = *unfinished = checked_calloc(1, sizeof *self);
  *self = (GpuTransport){.base = {.advance = advance, .prepare = prepare, .conclude = conclude, .destroy = destroy},
                         .group = group,
                         .kernels = kernels,
                         .link = kernels->open(&(DeviceCommSettings){
                             group->rank, group->size, progress_timeout_seconds(), watch_warn, watch_give_up}),
                         .move = move_through_host};
  pool_defer(destroy_unless_kept, (void *)unfinished);

  const Seat *seats = gather_seats(group, self);
  int sharers[2] = {0};
  bool is_shared = find_sharers(group, seats, sharers);
  if (is_shared && !*seats->wanted) {
    announce_fallback(group, sharers);
  } else if (strcmp(seats->wanted, "host") != 0) {
    if (is_shared) {
      pose_as_own_host(group, seats);
    }
    connect_ranks(group, self);
    self->move = move_directly;
  }
  self->base.name = self->move == move_directly ? "NCCL" : "copies through the host";
  *unfinished = NULL;
  return &self->base;
}
