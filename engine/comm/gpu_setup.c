#include "comm/gpu_setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/devices.h"
#include "comm/collective.h"
#include "comm/progress.h"
#include "comm/transport/gpu.h"
#include "comm/watchdog/watchdog.h"

typedef struct Setup {
  const CollectiveKernels *kernels;
  DeviceComm *link; // NULL once a transport owns it.
} Setup;

// Where a rank is, and what it was asked to use.
typedef struct Placement {
  char host[256], uuid[DEVICE_UUID_BYTES], wanted[32];
} Placement;

static void require_known_transport(const char *wanted) {
  REQUIRE(!*wanted || strcmp(wanted, "nccl") == 0 || strcmp(wanted, "host") == 0,
          "DDP_GPU_TRANSPORT is \"%s\", but must be \"nccl\" or \"host\", or not be set", wanted);
}

static const Placement *gather_placements(Group *group, const Setup *setup) {
  Placement *placements = pool_allocate((size_t)group->size, sizeof(Placement)), own = {0};
  const char *wanted = getenv("DDP_GPU_TRANSPORT");
  (void)snprintf(own.wanted, sizeof own.wanted, "%s", wanted ? wanted : "");
  gethostname(own.host, sizeof own.host - 1);
  setup->kernels->identify(setup->link, own.uuid);
  Request call = collective_on_host(group, "comparing the ranks' GPUs", placements,
                                    group->size * (int64_t)sizeof(Placement), DTYPE_UINT8, REDUCE_OP_GATHER);
  collective_set_part(group, &call, &own, sizeof own);
  collective_run(group, &call);
  const char *first = placements[0].wanted;
  for (int rank = 1; rank < group->size; rank++) {
    REQUIRE(strcmp(placements[rank].wanted, first) == 0,
            "DDP_GPU_TRANSPORT is \"%s\" on rank %d, but \"%s\" on rank %d; give all ranks the same", first,
            group->world_ranks[0], placements[rank].wanted, group->world_ranks[rank]);
  }
  require_known_transport(first);
  return placements;
}

static bool are_on_one_host(const Placement *a, const Placement *b) { return strcmp(a->host, b->host) == 0; }

static bool find_sharers(const Group *group, const Placement *placements, int world_ranks[2]) {
  for (int second = 1; second < group->size; second++) {
    for (int first = 0; first < second; first++) {
      if (memcmp(placements[first].uuid, placements[second].uuid, DEVICE_UUID_BYTES) == 0 &&
          are_on_one_host(&placements[first], &placements[second])) {
        world_ranks[0] = group->world_ranks[first];
        world_ranks[1] = group->world_ranks[second];
        return true;
      }
    }
  }
  return false;
}

// NCCL takes two ranks on one GPU if it believes them to be on different hosts. They then talk over sockets.
static void pose_as_own_host(const Group *group, const Placement *placements) {
  bool is_one_host = true;
  for (int rank = 1; rank < group->size; rank++) {
    is_one_host &= are_on_one_host(&placements[0], &placements[rank]);
  }
  setenv("NCCL_HOSTID", pool_format("ddp-lua-rank-%d", group->world_ranks[group->rank]), true);
  if (is_one_host) {
    setenv("NCCL_SOCKET_IFNAME", "lo", false);
    setenv("NCCL_IB_DISABLE", "1", false);
  }
}

static void connect_ranks(Group *group, const Setup *setup) {
  char token[DEVICE_COMM_ID_BYTES] = {0};
  if (group->rank == 0) {
    setup->kernels->make_id(setup->link, token);
  }
  Request call = collective_on_host(group, "starting NCCL", token, sizeof token, DTYPE_UINT8, REDUCE_OP_BROADCAST);
  collective_set_root(group, &call, 0);
  collective_run(group, &call);
  setup->kernels->connect(setup->link, token);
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

static void close_unowned_link(void *held) {
  Setup *setup = held;
  if (setup->link) {
    setup->kernels->close(setup->link);
  }
}

static Setup *open_link(const Group *group, Device device) {
  Setup *setup = pool_allocate(1, sizeof *setup);
  setup->kernels = backend_for(device)->collectives;
  setup->link = setup->kernels->open(&(DeviceCommSettings){.rank = group->rank,
                                                           .size = group->size,
                                                           .is_pair = group->parent != NULL,
                                                           .timeout_seconds = progress_timeout_seconds(),
                                                           .warn = watchdog_warn,
                                                           .give_up = watchdog_abort});
  pool_defer(close_unowned_link, setup);
  progress_note_gpu();
  return setup;
}

Transport *gpu_transport_for_channel(Group *channel, Device device) {
  const char *wanted = getenv("DDP_GPU_TRANSPORT"), *posed_host = getenv("NCCL_HOSTID");
  require_known_transport(wanted ? wanted : "");
  Setup *setup = open_link(channel, device);
  GpuAddress own = {.allows_nccl = !wanted || strcmp(wanted, "host") != 0};
  if (posed_host) {
    (void)snprintf(own.host, sizeof own.host, "%s", posed_host);
  } else {
    gethostname(own.host, sizeof own.host - 1);
  }
  setup->kernels->identify(setup->link, own.uuid);
  Transport *transport =
      transport_between_two_gpus(setup->kernels, setup->link, channel->host_transport, channel->rank, &own);
  setup->link = NULL;
  return transport;
}

Transport *gpu_transport_open(Group *group, Device device) {
  Setup *setup = open_link(group, device);
  const Placement *placements = gather_placements(group, setup);
  int sharers[2] = {0};
  bool is_shared = find_sharers(group, placements, sharers);
  bool uses_nccl = *placements->wanted ? strcmp(placements->wanted, "nccl") == 0 : !is_shared;
  if (uses_nccl) {
    if (is_shared) {
      pose_as_own_host(group, placements);
    }
    connect_ranks(group, setup);
  } else if (!*placements->wanted) {
    announce_fallback(group, sharers);
  }
  Transport *transport =
      uses_nccl ? transport_over_nccl(setup->kernels, setup->link)
                : transport_through_host(setup->kernels, setup->link, group->host_transport, group->rank, group->size);
  setup->link = NULL;
  return transport;
}
