#include "backend/cuda/nccl_exchange.h"

#include <sched.h>
#include <string.h>
#include <time.h>

#include "kernels/cuda/distributed/combine.h"
#include "kernels/math/bits.h"

_Static_assert(sizeof(ncclUniqueId) == DEVICE_COMM_ID_BYTES, "an id is NCCL's unique id");

enum { RECEIVED_BYTES = 8 << 20 };

// Earlier versions clear a thread's group state only at the next call on the same non-blocking communicator, and so
// crash with a second one.
enum { OLDEST_VERSION = 22600 };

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

static void require_version(const DeviceComm *comm) {
  int version = 0;
  NCCL_CHECK(comm, ncclGetVersion(&version));
  if (version < OLDEST_VERSION) {
    int major_unit = version < 10000 ? 1000 : 10000; // The numbering changed with 2.9.
    comm_give_up(comm,
                 "this is NCCL %d.%d, but 2.26 or later is needed; install a newer one, or set "
                 "DDP_GPU_TRANSPORT=host to do without",
                 version / major_unit, version % major_unit / 100);
  }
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
  require_version(comm);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  NCCL_CHECK(comm, ncclCommInitRankConfig(&comm->nccl, comm->settings.size, unique, comm->settings.rank, &config));
  if (comm->settings.is_pair) {
    return;
  }
  COMM_CHECK(comm, cudaMalloc((void **)&comm->received, RECEIVED_BYTES));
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

// ---- Moving data ----

static void send_to(const DeviceComm *comm, int peer, const char *data, int64_t bytes) {
  if (bytes > 0) {
    NCCL_CHECK(comm, ncclSend(data, (size_t)bytes, ncclUint8, peer, comm->nccl, comm->stream));
  }
}

static void receive_from(const DeviceComm *comm, int peer, char *data, int64_t bytes) {
  if (bytes > 0) {
    NCCL_CHECK(comm, ncclRecv(data, (size_t)bytes, ncclUint8, peer, comm->nccl, comm->stream));
  }
}

static void broadcast(const DeviceComm *comm, const void *source, void *destination, int64_t bytes, int root) {
  bool is_root = root == comm->settings.rank;
  if (!comm->settings.is_pair) {
    NCCL_CHECK(comm, ncclBroadcast(is_root ? source : destination, destination, (size_t)bytes, ncclUint8, root,
                                   comm->nccl, comm->stream));
  } else if (is_root) {
    send_to(comm, 1 - root, source, bytes);
  } else {
    receive_from(comm, root, destination, bytes);
  }
}

static bool are_equal(const DeviceComm *comm, const int64_t *parts) {
  for (int rank = 1; rank < comm->settings.size; rank++) {
    if (parts[rank] != parts[0]) {
      return false;
    }
  }
  return true;
}

static void gather(const DeviceComm *comm, const void *source, char *destination, const int64_t *parts, int64_t size) {
  if (are_equal(comm, parts)) {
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

static void all_to_all(const DeviceComm *comm, const Exchange *exchange) {
  int64_t size = dtype_size(exchange->dtype), sent = 0, received = 0;
  NCCL_CHECK(comm, ncclGroupStart());
  for (int peer = 0; peer < comm->settings.size; peer++) {
    send_to(comm, peer, (const char *)exchange->source + sent, exchange->parts[peer] * size);
    receive_from(comm, peer, (char *)exchange->destination + received, exchange->received_parts[peer] * size);
    sent += exchange->parts[peer] * size;
    received += exchange->received_parts[peer] * size;
  }
  NCCL_CHECK(comm, ncclGroupEnd());
}

// ---- NCCL's reductions ----

// A float16 sum could overflow where the mean does not, so there ncclAvg's factor is taken in any case.
static bool uses_average(const DeviceComm *comm, const Exchange *exchange) {
  int ranks = comm->settings.size;
  bool is_exact = exchange->divisor == ranks && (ranks & (ranks - 1)) == 0;
  return exchange->divisor > 1 && (is_exact || exchange->dtype == DTYPE_FLOAT16);
}

static double divisor_after_nccl(const DeviceComm *comm, const Exchange *exchange) {
  if (!uses_average(comm, exchange)) {
    return exchange->divisor;
  }
  float factor = 1.0F / (float)comm->settings.size;
  return exchange->divisor *
         (double)(exchange->dtype == DTYPE_FLOAT16 ? float_of_float16(float16_of_float(factor)) : factor);
}

static void reduce(const DeviceComm *comm, const Exchange *exchange) {
  static const ncclDataType_t types[DTYPE_COUNT] = {
      [DTYPE_BOOL] = ncclUint8,      [DTYPE_UINT8] = ncclUint8,     [DTYPE_INT32] = ncclInt32,
      [DTYPE_INT64] = ncclInt64,     [DTYPE_FLOAT16] = ncclFloat16, [DTYPE_BFLOAT16] = ncclBfloat16,
      [DTYPE_FLOAT32] = ncclFloat32, [DTYPE_FLOAT64] = ncclFloat64};
  ncclDataType_t type = types[exchange->dtype];
  ncclRedOp_t operation = exchange->kind == EXCHANGE_MIN ? ncclMin : ncclMax;
  if (exchange->kind == EXCHANGE_SUM && exchange->dtype != DTYPE_BOOL) {
    operation = uses_average(comm, exchange) ? ncclAvg : ncclSum;
  }
  const char *source = exchange->source;
  void *result = exchange->destination;
  const int64_t *parts = exchange->parts;
  if (!exchange->scatters) {
    NCCL_CHECK(comm, ncclAllReduce(source, result, (size_t)exchange->count, type, operation, comm->nccl, comm->stream));
  } else if (are_equal(comm, parts)) {
    NCCL_CHECK(comm, ncclReduceScatter(source, result, (size_t)parts[0], type, operation, comm->nccl, comm->stream));
  } else {
    NCCL_CHECK(comm, ncclGroupStart());
    for (int root = 0; root < comm->settings.size; root++) {
      if (parts[root] > 0) {
        NCCL_CHECK(comm, ncclReduce(source, root == comm->settings.rank ? result : NULL, (size_t)parts[root], type,
                                    operation, root, comm->nccl, comm->stream));
        source += parts[root] * dtype_size(exchange->dtype);
      }
    }
    NCCL_CHECK(comm, ncclGroupEnd());
  }
}

static bool step_of_reduction(const DeviceComm *comm, const Exchange *exchange) {
  double divisor = divisor_after_nccl(comm, exchange);
  if (comm->step == 0) {
    reduce(comm, exchange);
    return divisor != 1;
  }
  int64_t count = exchange->scatters ? exchange->parts[comm->settings.rank] : exchange->count;
  if (count > 0) {
    COMM_CHECK(comm, cuda_divide(exchange->destination, exchange->dtype, count, divisor, comm->stream));
  }
  return false;
}

// ---- Extremes of real numbers ----

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

static const int64_t *parts_to_combine(const DeviceComm *comm, const Exchange *exchange) {
  int64_t ranks = comm->settings.size;
  for (int rank = 0; !exchange->scatters && rank < ranks; rank++) {
    comm->shares[rank] = exchange->count / ranks + (rank < exchange->count % ranks);
  }
  return exchange->scatters ? exchange->parts : comm->shares;
}

static int64_t slice_length(int64_t part, int64_t start, int64_t pitch) {
  return lesser(part - lesser(part, start), pitch);
}

static void swap_slices(const DeviceComm *comm, const Exchange *exchange, const int64_t *parts, int64_t start,
                        int64_t pitch) {
  int64_t size = dtype_size(exchange->dtype), offset = start;
  int rank = comm->settings.rank;
  NCCL_CHECK(comm, ncclGroupStart());
  for (int peer = 0; peer < comm->settings.size; offset += parts[peer++]) {
    if (peer != rank) {
      send_to(comm, peer, (const char *)exchange->source + offset * size,
              slice_length(parts[peer], start, pitch) * size);
      receive_from(comm, peer, comm->received + peer * pitch * size, slice_length(parts[rank], start, pitch) * size);
    }
  }
  NCCL_CHECK(comm, ncclGroupEnd());
}

// Step k combines slice k - 1 of this rank's part, and asks for slice k.
static bool step_of_extreme(const DeviceComm *comm, const Exchange *exchange) {
  int rank = comm->settings.rank, ranks = comm->settings.size;
  const int64_t *parts = parts_to_combine(comm, exchange);
  int64_t size = dtype_size(exchange->dtype), pitch = RECEIVED_BYTES / ranks / size, start = comm->step * pitch;
  int64_t own_offset = 0, longest = 0;
  for (int peer = 0; peer < ranks; peer++) {
    own_offset += peer < rank ? parts[peer] : 0;
    longest = parts[peer] > longest ? parts[peer] : longest;
  }
  char *part = (char *)exchange->destination + (exchange->scatters ? 0 : own_offset * size);
  int64_t count = start > 0 ? slice_length(parts[rank], start - pitch, pitch) : 0;
  if (count > 0) {
    Contributions contributions = {.kind = exchange->kind == EXCHANGE_MAX ? REDUCE_MAX : REDUCE_MIN,
                                   .dtype = exchange->dtype,
                                   .own = (const char *)exchange->source + (own_offset + start - pitch) * size,
                                   .received = comm->received,
                                   .result = part + (start - pitch) * size,
                                   .count = count,
                                   .pitch = pitch,
                                   .rank = rank,
                                   .ranks = ranks};
    COMM_CHECK(comm, cuda_find_extremes(&contributions, comm->stream));
  }
  if (start < longest) {
    swap_slices(comm, exchange, parts, start, pitch);
  } else if (!exchange->scatters) {
    gather(comm, part, exchange->destination, parts, size);
  }
  return start < longest;
}

// ---- Steps ----

enum { ALL_ARE_TAKEN = -1 };

// Makes at most one launch of NCCL's, as the last thing. Returns whether there is another step.
static bool take_step(const DeviceComm *comm, const Exchange *exchange) {
  int64_t size = dtype_size(exchange->dtype);
  switch (exchange->kind) {
  case EXCHANGE_BROADCAST:
    broadcast(comm, exchange->source, exchange->destination, exchange->count * size, exchange->root);
    return false;
  case EXCHANGE_GATHER:
    gather(comm, exchange->source, exchange->destination, exchange->parts, size);
    return false;
  case EXCHANGE_ALL_TO_ALL:
    all_to_all(comm, exchange);
    return false;
  case EXCHANGE_SUM:
    return step_of_reduction(comm, exchange);
  default:
    return (dtype_is_real(exchange->dtype) ? step_of_extreme : step_of_reduction)(comm, exchange);
  }
}

bool nccl_exchange(DeviceComm *comm, const Exchange *exchange) {
  // A launch is usually on the stream by then, and the caller would sleep for longer before it asked again.
  static const double launch_seconds = 200e-6;
  pthread_mutex_lock(&comm->lock);
  comm_enter(comm);
  bool is_ready = becomes_ready(comm, 0);
  while (is_ready && comm->step != ALL_ARE_TAKEN) {
    comm->step = take_step(comm, exchange) ? comm->step + 1 : ALL_ARE_TAKEN;
    is_ready = becomes_ready(comm, launch_seconds);
  }
  if (is_ready) {
    comm->step = 0;
  }
  comm_leave(comm);
  pthread_mutex_unlock(&comm->lock);
  return is_ready;
}
