// Exchanges over NCCL.
//
// Its reductions round a 16-bit sum after every rank, and its maximum drops a NaN. For those it only carries the
// data: each rank receives one share of every other's, combines it as the host would, and hands the result round.
// That moves as many bytes as NCCL's own ring.
//
// The communicator is non-blocking, so a call may return before its kernel is on the stream. Nothing else may be
// queued until it is; that is why an exchange goes in steps.
#include <sched.h>
#include <string.h>
#include <time.h>

#include "backend/cuda/device_comm.h"
#include "kernels/cuda/distributed/combine.h"

_Static_assert(sizeof(ncclUniqueId) == DEVICE_COMM_ID_BYTES, "a token is NCCL's unique id");

enum { RECEIVED_BYTES = 32 << 20 };

static void check(const DeviceComm *link, ncclResult_t status, const char *call) {
  if (status != ncclSuccess && status != ncclInProgress) {
    const char *detail = ncclGetLastError(link->communicator);
    link_give_up(link, "NCCL reports \"%s\" in %.*s on cuda:%d%s%s; NCCL_DEBUG=INFO shows more",
                 ncclGetErrorString(status), (int)strcspn(call, "("), call, link->gpu->index,
                 detail && *detail ? ": " : "", detail ? detail : "");
  }
}
#define NCCL_CHECK(link, call) check((link), (call), #call)

bool nccl_is_ready(const DeviceComm *link) {
  ncclResult_t state = ncclSuccess;
  NCCL_CHECK(link, ncclCommGetAsyncError(link->communicator, &state));
  check(link, state, "an exchange with the other ranks");
  return state == ncclSuccess;
}

static bool becomes_ready(const DeviceComm *link, double seconds) {
  static const double eager_seconds = 1e-3;
  double start = monotonic_seconds();
  while (!nccl_is_ready(link)) {
    double waited = monotonic_seconds() - start;
    if (waited > seconds) {
      return false;
    }
    if (waited < eager_seconds) {
      sched_yield();
    } else {
      nanosleep(&(struct timespec){.tv_nsec = (long)(eager_seconds * 1e9)}, NULL);
    }
  }
  return true;
}

void nccl_make_id(DeviceComm *link, char token[DEVICE_COMM_ID_BYTES]) {
  ncclUniqueId id;
  NCCL_CHECK(link, ncclGetUniqueId(&id));
  memcpy(token, &id, sizeof id);
}

void nccl_connect(DeviceComm *link, const char token[DEVICE_COMM_ID_BYTES]) {
  // Setting up takes seconds even when all is well, which a short timeout does not mean to forbid.
  static const double least_patience = 60;
  double patience = link->settings.timeout_seconds > least_patience ? link->settings.timeout_seconds : least_patience;
  ncclUniqueId id;
  memcpy(&id, token, sizeof id);
  cuda_host->empty_cache(); // NCCL takes its buffers from the driver.
  link_enter(link);
  LINK_CHECK(link, cudaMalloc((void **)&link->received, RECEIVED_BYTES));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  NCCL_CHECK(link, ncclCommInitRankConfig(&link->communicator, link->settings.size, id, link->settings.rank, &config));
  if (!becomes_ready(link, patience)) {
    link_give_up(link, "waited %g s for NCCL to connect the ranks; NCCL_SOCKET_IFNAME names the network to use",
                 patience);
  }
  watchdog_start(link);
  link_leave(link);
}

void nccl_disconnect(DeviceComm *link) {
  watchdog_stop(link);
  NCCL_CHECK(link, ncclCommFinalize(link->communicator));
  if (becomes_ready(link, link->settings.timeout_seconds)) {
    ncclCommDestroy(link->communicator);
  } else {
    ncclCommAbort(link->communicator);
  }
  cudaFree(link->received);
}

static void all_reduce(const DeviceComm *link, const Exchange *exchange) {
  static const ncclDataType_t types[DTYPE_COUNT] = {
      [DTYPE_BOOL] = ncclUint8,  [DTYPE_UINT8] = ncclUint8,     [DTYPE_INT32] = ncclInt32,
      [DTYPE_INT64] = ncclInt64, [DTYPE_FLOAT32] = ncclFloat32, [DTYPE_FLOAT64] = ncclFloat64};
  ncclRedOp_t operation = exchange->kind == EXCHANGE_MIN ? ncclMin : ncclMax;
  if (exchange->kind == EXCHANGE_SUM && exchange->dtype != DTYPE_BOOL) {
    operation = ncclSum;
  }
  NCCL_CHECK(link, ncclAllReduce(exchange->source, exchange->destination, (size_t)exchange->count,
                                 types[exchange->dtype], operation, link->communicator, link->stream));
}

static void broadcast(const DeviceComm *link, const void *source, void *destination, int64_t bytes, int root) {
  NCCL_CHECK(link, ncclBroadcast(root == link->settings.rank ? source : destination, destination, (size_t)bytes,
                                 ncclUint8, root, link->communicator, link->stream));
}

static void gather(const DeviceComm *link, const void *source, char *destination, const int64_t *parts, int64_t size) {
  bool are_equal = true;
  for (int rank = 1; rank < link->settings.size; rank++) {
    are_equal &= parts[rank] == parts[0];
  }
  if (are_equal) {
    NCCL_CHECK(link, ncclAllGather(source, destination, (size_t)(parts[0] * size), ncclUint8, link->communicator,
                                   link->stream));
    return;
  }
  NCCL_CHECK(link, ncclGroupStart());
  for (int rank = 0; rank < link->settings.size; rank++) {
    if (parts[rank] > 0) {
      broadcast(link, source, destination, parts[rank] * size, rank);
      destination += parts[rank] * size;
    }
  }
  NCCL_CHECK(link, ncclGroupEnd());
}

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// Sets `shares` for the next piece. Returns the distance between shares, which keeps them aligned.
static int64_t share_out(DeviceComm *link, const Exchange *exchange) {
  int64_t ranks = link->settings.size, grain = VECTOR_BYTES / dtype_size(exchange->dtype);
  int64_t rest = exchange->count - link->done;
  int64_t pitch = grain * lesser((rest + ranks * grain - 1) / (ranks * grain), RECEIVED_BYTES / VECTOR_BYTES / ranks);
  for (int rank = 0; rank < ranks; rank++) {
    link->shares[rank] = lesser(pitch, rest);
    rest -= link->shares[rank];
  }
  return pitch;
}

static void swap_shares(const DeviceComm *link, const char *piece, int64_t pitch, int64_t size) {
  int64_t own_bytes = link->shares[link->settings.rank] * size;
  NCCL_CHECK(link, ncclGroupStart());
  for (int peer = 0; peer < link->settings.size; peer++) {
    if (peer != link->settings.rank && link->shares[peer] > 0) {
      NCCL_CHECK(link, ncclSend(piece + peer * pitch * size, (size_t)(link->shares[peer] * size), ncclUint8, peer,
                                link->communicator, link->stream));
    }
    if (peer != link->settings.rank && own_bytes > 0) {
      NCCL_CHECK(link, ncclRecv(link->received + peer * pitch * size, (size_t)own_bytes, ncclUint8, peer,
                                link->communicator, link->stream));
    }
  }
  NCCL_CHECK(link, ncclGroupEnd());
}

static void combine(const DeviceComm *link, const Exchange *exchange, Contributions contributions) {
  contributions.kind = exchange->kind;
  contributions.dtype = exchange->dtype;
  contributions.divisor = exchange->divisor;
  if (contributions.count > 0) {
    LINK_CHECK(link, cuda_combine(&contributions, link->stream));
  }
}

static void step_in_shares(DeviceComm *link, const Exchange *exchange) {
  int rank = link->settings.rank, ranks = link->settings.size;
  int64_t size = dtype_size(exchange->dtype), pitch = share_out(link, exchange);
  const char *source = (const char *)exchange->source + link->done * size;
  char *destination = (char *)exchange->destination + link->done * size;
  if (link->step++ == 0) {
    swap_shares(link, source, pitch, size);
    return;
  }
  int64_t own = link->shares[rank] > 0 ? rank * pitch * size : 0;
  combine(link, exchange,
          (Contributions){.own = source + own,
                          .received = link->received,
                          .result = destination + own,
                          .count = link->shares[rank],
                          .pitch = pitch,
                          .rank = rank,
                          .ranks = ranks});
  gather(link, destination + own, destination, link->shares, size);
  link->done = lesser(link->done + pitch * ranks, exchange->count);
  link->step = 0;
}

// Makes at most one launch of NCCL's, as the last thing.
static void take_step(DeviceComm *link, const Exchange *exchange) {
  int64_t size = dtype_size(exchange->dtype);
  if (exchange->kind == EXCHANGE_BROADCAST) {
    broadcast(link, exchange->source, exchange->destination, exchange->count * size, exchange->root);
  } else if (exchange->kind == EXCHANGE_GATHER) {
    gather(link, exchange->source, exchange->destination, exchange->parts, size);
  } else if (dtype_is_real(exchange->dtype) && (size == 2 || exchange->kind != EXCHANGE_SUM)) {
    step_in_shares(link, exchange);
    return;
  } else if (link->step++ == 0) {
    all_reduce(link, exchange);
    if (exchange->divisor != 1) {
      return;
    }
  } else {
    void *sums = exchange->destination;
    combine(link, exchange, (Contributions){.own = sums, .result = sums, .count = exchange->count, .ranks = 1});
  }
  link->done = exchange->count;
}

bool nccl_exchange(DeviceComm *link, const Exchange *exchange) {
  // A launch is usually on the stream by then, and the caller would sleep for longer before it asked again.
  static const double launch_seconds = 200e-6;
  pthread_mutex_lock(&link->lock);
  link_enter(link);
  bool is_ready = becomes_ready(link, 0);
  while (is_ready && link->done < exchange->count) {
    take_step(link, exchange);
    is_ready = becomes_ready(link, launch_seconds);
  }
  if (is_ready) {
    link->done = 0;
    link->step = 0;
  }
  link_leave(link);
  pthread_mutex_unlock(&link->lock);
  return is_ready;
}
