#include "backend/cuda/nccl_exchange.h"

#include <sched.h>
#include <string.h>
#include <time.h>

#include "kernels/cuda/distributed/combine.h"

_Static_assert(sizeof(ncclUniqueId) == DEVICE_COMM_ID_BYTES, "an id is NCCL's unique id");

enum { RECEIVED_BYTES = 32 << 20 };

static void check(const DeviceComm *comm, ncclResult_t status, const char *call) {
  if (status != ncclSuccess && status != ncclInProgress) {
    const char *detail = ncclGetLastError(comm->nccl);
    comm_give_up(comm, "NCCL reports \"%s\" in %.*s on cuda:%d%s%s; NCCL_DEBUG=INFO shows more",
                 ncclGetErrorString(status), (int)strcspn(call, "("), call, comm->gpu->index,
                 detail && *detail ? ": " : "", detail ? detail : "");
  }
}
#define NCCL_CHECK(comm, call) check((comm), (call), #call)

bool nccl_is_ready(const DeviceComm *comm) {
  ncclResult_t state = ncclSuccess;
  NCCL_CHECK(comm, ncclCommGetAsyncError(comm->nccl, &state));
  check(comm, state, "an exchange with the other ranks");
  return state == ncclSuccess;
}

static double monotonic_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool becomes_ready(const DeviceComm *comm, double seconds) {
  static const double eager_seconds = 1e-3;
  double start = monotonic_seconds();
  while (!nccl_is_ready(comm)) {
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

void nccl_make_id(DeviceComm *comm, char id[DEVICE_COMM_ID_BYTES]) {
  ncclUniqueId unique;
  NCCL_CHECK(comm, ncclGetUniqueId(&unique));
  memcpy(id, &unique, sizeof unique);
}

void nccl_connect(DeviceComm *comm, const char id[DEVICE_COMM_ID_BYTES]) {
  // Setting up takes seconds even when all is well, which a short timeout does not mean to forbid.
  static const double least_patience = 60;
  double patience = comm->settings.timeout_seconds > least_patience ? comm->settings.timeout_seconds : least_patience;
  ncclUniqueId unique;
  memcpy(&unique, id, sizeof unique);
  cuda_host->empty_cache(); // NCCL takes its buffers from the driver.
  COMM_CHECK(comm, cudaMalloc((void **)&comm->received, RECEIVED_BYTES));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  NCCL_CHECK(comm, ncclCommInitRankConfig(&comm->nccl, comm->settings.size, unique, comm->settings.rank, &config));
  if (!becomes_ready(comm, patience)) {
    comm_give_up(comm, "waited %g s for NCCL to connect the ranks; NCCL_SOCKET_IFNAME names the network to use",
                 patience);
  }
}

void nccl_disconnect(DeviceComm *comm) {
  NCCL_CHECK(comm, ncclCommFinalize(comm->nccl));
  if (becomes_ready(comm, comm->settings.timeout_seconds)) {
    ncclCommDestroy(comm->nccl);
  } else {
    ncclCommAbort(comm->nccl);
  }
  cudaFree(comm->received);
}

static void all_reduce(const DeviceComm *comm, const Exchange *exchange) {
  static const ncclDataType_t types[DTYPE_COUNT] = {
      [DTYPE_BOOL] = ncclUint8,  [DTYPE_UINT8] = ncclUint8,     [DTYPE_INT32] = ncclInt32,
      [DTYPE_INT64] = ncclInt64, [DTYPE_FLOAT32] = ncclFloat32, [DTYPE_FLOAT64] = ncclFloat64};
  ncclRedOp_t operation = exchange->kind == EXCHANGE_MIN ? ncclMin : ncclMax;
  if (exchange->kind == EXCHANGE_SUM && exchange->dtype != DTYPE_BOOL) {
    operation = ncclSum;
  }
  NCCL_CHECK(comm, ncclAllReduce(exchange->source, exchange->destination, (size_t)exchange->count,
                                 types[exchange->dtype], operation, comm->nccl, comm->stream));
}

static void broadcast(const DeviceComm *comm, const void *source, void *destination, int64_t bytes, int root) {
  NCCL_CHECK(comm, ncclBroadcast(root == comm->settings.rank ? source : destination, destination, (size_t)bytes,
                                 ncclUint8, root, comm->nccl, comm->stream));
}

static void gather(const DeviceComm *comm, const void *source, char *destination, const int64_t *parts, int64_t size) {
  bool are_equal = true;
  for (int rank = 1; rank < comm->settings.size; rank++) {
    are_equal &= parts[rank] == parts[0];
  }
  if (are_equal) {
    NCCL_CHECK(comm,
               ncclAllGather(source, destination, (size_t)(parts[0] * size), ncclUint8, comm->nccl, comm->stream));
    return;
  }
  NCCL_CHECK(comm, ncclGroupStart());
  for (int rank = 0; rank < comm->settings.size; rank++) {
    if (parts[rank] > 0) {
      broadcast(comm, source, destination, parts[rank] * size, rank);
      destination += parts[rank] * size;
    }
  }
  NCCL_CHECK(comm, ncclGroupEnd());
}

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// Sets `shares` for the next piece. Returns the distance between shares, which keeps them aligned.
static int64_t share_out(DeviceComm *comm, const Exchange *exchange) {
  int64_t ranks = comm->settings.size, grain = VECTOR_BYTES / dtype_size(exchange->dtype);
  int64_t rest = exchange->count - comm->done;
  int64_t pitch = grain * lesser((rest + ranks * grain - 1) / (ranks * grain), RECEIVED_BYTES / VECTOR_BYTES / ranks);
  for (int rank = 0; rank < ranks; rank++) {
    comm->shares[rank] = lesser(pitch, rest);
    rest -= comm->shares[rank];
  }
  return pitch;
}

static void swap_shares(const DeviceComm *comm, const char *piece, int64_t pitch, int64_t size) {
  int64_t own_bytes = comm->shares[comm->settings.rank] * size;
  NCCL_CHECK(comm, ncclGroupStart());
  for (int peer = 0; peer < comm->settings.size; peer++) {
    if (peer != comm->settings.rank && comm->shares[peer] > 0) {
      NCCL_CHECK(comm, ncclSend(piece + peer * pitch * size, (size_t)(comm->shares[peer] * size), ncclUint8, peer,
                                comm->nccl, comm->stream));
    }
    if (peer != comm->settings.rank && own_bytes > 0) {
      NCCL_CHECK(comm, ncclRecv(comm->received + peer * pitch * size, (size_t)own_bytes, ncclUint8, peer, comm->nccl,
                                comm->stream));
    }
  }
  NCCL_CHECK(comm, ncclGroupEnd());
}

static void combine(const DeviceComm *comm, const Exchange *exchange, Contributions contributions) {
  contributions.kind = exchange->kind == EXCHANGE_SUM   ? REDUCE_SUM
                       : exchange->kind == EXCHANGE_MAX ? REDUCE_MAX
                                                        : REDUCE_MIN;
  contributions.dtype = exchange->dtype;
  contributions.divisor = exchange->divisor;
  if (contributions.count > 0) {
    COMM_CHECK(comm, cuda_combine(&contributions, comm->stream));
  }
}

static void step_in_shares(DeviceComm *comm, const Exchange *exchange) {
  int rank = comm->settings.rank, ranks = comm->settings.size;
  int64_t size = dtype_size(exchange->dtype), pitch = share_out(comm, exchange);
  const char *source = (const char *)exchange->source + comm->done * size;
  char *destination = (char *)exchange->destination + comm->done * size;
  if (comm->step++ == 0) {
    swap_shares(comm, source, pitch, size);
    return;
  }
  int64_t own = comm->shares[rank] > 0 ? rank * pitch * size : 0;
  combine(comm, exchange,
          (Contributions){.own = source + own,
                          .received = comm->received,
                          .result = destination + own,
                          .count = comm->shares[rank],
                          .pitch = pitch,
                          .rank = rank,
                          .ranks = ranks});
  gather(comm, destination + own, destination, comm->shares, size);
  comm->done = lesser(comm->done + pitch * ranks, exchange->count);
  comm->step = 0;
}

// Makes at most one launch of NCCL's, as the last thing.
static void take_step(DeviceComm *comm, const Exchange *exchange) {
  int64_t size = dtype_size(exchange->dtype);
  if (exchange->kind == EXCHANGE_BROADCAST) {
    broadcast(comm, exchange->source, exchange->destination, exchange->count * size, exchange->root);
  } else if (exchange->kind == EXCHANGE_GATHER) {
    gather(comm, exchange->source, exchange->destination, exchange->parts, size);
  } else if (dtype_is_real(exchange->dtype) && (size == 2 || exchange->kind != EXCHANGE_SUM)) {
    step_in_shares(comm, exchange);
    return;
  } else if (comm->step++ == 0) {
    all_reduce(comm, exchange);
    if (exchange->divisor != 1) {
      return;
    }
  } else {
    void *sums = exchange->destination;
    combine(comm, exchange, (Contributions){.own = sums, .result = sums, .count = exchange->count, .ranks = 1});
  }
  comm->done = exchange->count;
}

bool nccl_exchange(DeviceComm *comm, const Exchange *exchange) {
  // A launch is usually on the stream by then, and the caller would sleep for longer before it asked again.
  static const double launch_seconds = 200e-6;
  pthread_mutex_lock(&comm->lock);
  comm_enter(comm);
  bool is_ready = becomes_ready(comm, 0);
  while (is_ready && comm->done < exchange->count) {
    take_step(comm, exchange);
    is_ready = becomes_ready(comm, launch_seconds);
  }
  if (is_ready) {
    comm->done = 0;
    comm->step = 0;
  }
  comm_leave(comm);
  pthread_mutex_unlock(&comm->lock);
  return is_ready;
}
