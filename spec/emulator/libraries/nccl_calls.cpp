// NCCL's collectives, sends and groups. Calls that differ between ranks, which would hang a real job, are faults.
#include <cmath>
#include <map>
#include <utility>

#include "libraries/nccl_communicator.h"
#include "libraries/numbers.h"

using namespace emulator;

namespace {

// For a send or a receive, the root is the peer. A collective has a launch number for each rank.
struct Call {
  Signature signature;
  const char *from;
  char *to;
  ncclComm_t comm;
  cudaStream_t stream;
  std::vector<uint64_t> launches;

  bool is(CallKind kind) const { return signature.kind == kind; }
  bool is_collective() const { return !is(CallKind::SEND) && !is(CallKind::RECEIVE); }
  bool involves(int peer) const { return is_collective() || peer == signature.root; }
  Channel outgoing() const { return is_collective() ? COLLECTIVES : is(CallKind::SEND) ? SENDS : RECEIVES; }
  Channel incoming() const { return is_collective() ? COLLECTIVES : is(CallKind::SEND) ? RECEIVES : SENDS; }
  size_t bytes() const {
    static constexpr size_t SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    return signature.count * SIZES[signature.type];
  }
};

using Calls = std::vector<Call>;

constexpr int LAUNCHES_PER_DELAY = 3, FIRST_VERSION_FOR_MANY_COMMUNICATORS = 22600;
constexpr cudaDataType REALS[] = {CUDA_R_16F, CUDA_R_32F, CUDA_R_64F, CUDA_R_16BF};
__thread int group_depth;
__thread Calls *grouped;

template <typename T> void fold_integers(ncclRedOp_t reduction, T *totals, const T *values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint64_t a = totals[i], b = values[i]; // NOLINT(bugprone-signed-char-misuse, cert-str34-c)
    T results[] = {(T)(a + b), (T)(a * b), std::max(totals[i], values[i]), std::min(totals[i], values[i])};
    totals[i] = results[reduction];
  }
}

// Each partial result is rounded to the dtype, and an extreme passes over a NaN.
void fold_reals(ncclRedOp_t reduction, cudaDataType type, void *totals, const void *values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    double a = read_number(totals, type, i), b = read_number(values, type, i);
    write_number(totals, type, i,
                 reduction == ncclSum || reduction == ncclAvg ? a + b
                 : reduction == ncclProd                      ? a * b
                 : reduction == ncclMax                       ? fmax(a, b)
                                                              : fmin(a, b));
  }
}

void fold(const Signature &signature, void *totals, const void *values) {
  switch (signature.type) {
  case ncclInt8:
    return fold_integers(signature.reduction, (int8_t *)totals, (const int8_t *)values, signature.count);
  case ncclUint8:
    return fold_integers(signature.reduction, (uint8_t *)totals, (const uint8_t *)values, signature.count);
  case ncclInt32:
    return fold_integers(signature.reduction, (int32_t *)totals, (const int32_t *)values, signature.count);
  case ncclInt64:
    return fold_integers(signature.reduction, (int64_t *)totals, (const int64_t *)values, signature.count);
  default:
    return fold_reals(signature.reduction, REALS[signature.type - ncclFloat16], totals, values, signature.count);
  }
}

// An average multiplies each rank's values by 1/N, which is itself rounded to the dtype, and then adds them.
void premultiply(const Signature &signature, int ranks, void *values) {
  cudaDataType type = REALS[signature.type - ncclFloat16];
  double room = 0;
  write_number(&room, type, 0, 1.0 / ranks);
  for (size_t i = 0; i < signature.count; i++) {
    write_number(values, type, i, read_number(values, type, i) * read_number(&room, type, 0));
  }
}

void send_messages(const Call &call) {
  for (int peer = 0; peer < call.comm->size; peer++) {
    if (!call.involves(peer)) {
      continue;
    }
    Signature signature = call.signature;
    signature.launch = call.is_collective() ? call.launches[peer] : 0;
    bool is_empty = call.is(CallKind::RECEIVE) || (call.is(CallKind::REDUCE) && peer != signature.root) ||
                    (call.is(CallKind::BROADCAST) && call.comm->rank != signature.root);
    const char *data = is_empty ? "" : call.from + (call.is(CallKind::REDUCE_SCATTER) ? peer * call.bytes() : 0);
    require_device_memory(call.stream, data, is_empty ? 0 : call.bytes(), "what NCCL sends");
    call.comm->post(peer, call.outgoing(), signature, data, is_empty ? 0 : call.bytes());
  }
}

void check_agreement(const Call &call, int peer, const Signature &theirs) {
  const Signature &ours = call.signature;
  if (call.is_collective() && theirs.launch != call.launches[peer]) {
    fault("NCCL ranks %d and %d launch collectives in different orders", call.comm->rank, peer);
  }
  if (theirs.count != ours.count || theirs.type != ours.type ||
      (call.is_collective() &&
       (theirs.kind != ours.kind || theirs.reduction != ours.reduction || theirs.root != ours.root))) {
    fault("NCCL ranks %d and %d make different calls, of %zu and %zu elements", call.comm->rank, peer,
          (size_t)ours.count, (size_t)theirs.count);
  }
}

void take_messages(const Call &call) {
  for (int peer = 0; peer < call.comm->size; peer++) {
    if (!call.involves(peer)) {
      continue;
    }
    auto &inbox = call.comm->links[peer].inboxes[call.incoming()];
    auto &[signature, payload] = inbox.front();
    check_agreement(call, peer, signature);
    if (!payload.empty()) {
      char *to = call.to + (call.is(CallKind::ALL_GATHER) ? peer * call.bytes() : 0);
      require_device_memory(call.stream, to, payload.size(), "what NCCL receives");
      if (signature.reduction == ncclAvg) {
        premultiply(signature, call.comm->size, payload.data());
      }
      if (peer > 0 && signature.kind <= CallKind::REDUCE_SCATTER) {
        fold(signature, to, payload.data());
      } else {
        payload.copy(to, payload.size());
      }
    }
    inbox.pop_front();
  }
}

bool have_all_messages(const Calls &calls) {
  std::map<std::pair<int, Channel>, size_t> needed;
  for (const Call &call : calls) {
    for (int peer = 0; peer < call.comm->size; peer++) {
      if (call.involves(peer) &&
          call.comm->links[peer].inboxes[call.incoming()].size() < ++needed[{peer, call.incoming()}]) {
        return false;
      }
    }
  }
  return true;
}

// A communicator runs its launches in order, even on different streams.
void put_on_stream(Calls calls) {
  static auto &launches_with = *new std::map<int, uint64_t>;
  ncclComm_t comm = calls[0].comm;
  for (Call &call : calls) {
    for (int peer = 0; call.is_collective() && peer < comm->size; peer++) {
      call.launches.push_back(launches_with[comm->process_of(peer)]++);
    }
  }
  Mark previous = comm->unfinished.empty() ? Mark{} : comm->unfinished.back();
  comm->unfinished.push_back(enqueue_attempts(calls[0].stream, [=, has_sent = false]() mutable {
    if (comm->is_closed) {
      return true;
    }
    if (!try_to_reach(previous)) {
      return false;
    }
    for (size_t i = 0; !has_sent && i < calls.size(); i++) {
      send_messages(calls[i]);
    }
    has_sent = true;
    if (!comm->pump() || !have_all_messages(calls)) {
      return false;
    }
    for (const Call &call : calls) {
      take_messages(call);
    }
    comm->unfinished.pop_front();
    return true;
  }));
}

// A non-blocking communicator may return before the work is on its stream. The first launch does, and some later ones.
ncclResult_t launch(Calls calls) {
  if (calls.empty()) {
    return ncclSuccess;
  }
  Guard guard(lock());
  ncclComm_t comm = calls[0].comm;
  for (const Call &call : calls) {
    if (call.comm != comm || call.stream != calls[0].stream) {
      fault("the stand-in for NCCL takes only one communicator and one stream in a group");
    }
  }
  static __thread ncclComm_t last_non_blocking;
  int version = 0;
  ncclGetVersion(&version);
  ncclComm_t previous = comm->is_blocking ? nullptr : std::exchange(last_non_blocking, comm);
  if (previous && previous != comm && version < FIRST_VERSION_FOR_MANY_COMMUNICATORS) {
    fault("before NCCL 2.26, a thread can use only one non-blocking communicator");
  }
  if (!comm->is_blocking && comm->launch_count++ % LAUNCHES_PER_DELAY == 0) {
    comm->deferred = [calls] { put_on_stream(calls); };
    return ncclInProgress;
  }
  put_on_stream(std::move(calls));
  return ncclSuccess;
}

// Buffers are apart, or lie in the one way that NCCL takes as in place.
void check_overlap(const Call &call) {
  size_t bytes = call.bytes(), all = bytes * call.comm->size, own = bytes * call.comm->rank;
  bool gathers = call.is(CallKind::ALL_GATHER), scatters = call.is(CallKind::REDUCE_SCATTER);
  bool overlaps = call.from && call.to && call.from < call.to + (gathers ? all : bytes) &&
                  call.to < call.from + (scatters ? all : bytes);
  if (overlaps && call.from + (scatters ? own : 0) != call.to + (gathers ? own : 0)) {
    fault("the buffers of an NCCL call overlap, but not as those of a call in place");
  }
}

ncclResult_t add(CallKind kind, const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                 int root, ncclComm_t comm, cudaStream_t stream) {
  Guard guard(lock());
  if (!comm || !comm->is_connected || comm->is_finalized || comm->is_closed || comm->deferred || root < 0 ||
      root >= comm->size || type > ncclBfloat16 || reduction > ncclAvg) {
    return ncclInvalidArgument;
  }
  if (comm->error || device_of(stream) != comm->device) {
    return comm->error ? comm->error : ncclUnhandledCudaError;
  }
  Call call = {{kind, type, reduction, root, count, 0}, (const char *)from, (char *)to, comm, stream, {}};
  if (count == 0 && call.is_collective()) {
    return ncclSuccess;
  }
  if (reduction == ncclAvg && type < ncclFloat16) {
    fault("the stand-in for NCCL has no average of integers");
  }
  check_overlap(call);
  if (group_depth == 0) {
    return launch({call});
  }
  grouped->push_back(call);
  return ncclSuccess;
}

} // namespace

ncclResult_t ncclGroupStart() {
  if (group_depth++ == 0) {
    grouped = new Calls;
  }
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) {
    return ncclInvalidUsage;
  }
  if (--group_depth > 0) {
    return ncclSuccess;
  }
  Calls calls = std::move(*grouped);
  delete grouped;
  return launch(std::move(calls));
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t comm, cudaStream_t stream) {
  return add(CallKind::ALL_REDUCE, from, to, count, type, reduction, 0, comm, stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t reduction, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return add(CallKind::REDUCE, from, to, count, type, reduction, root, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                               ncclComm_t comm, cudaStream_t stream) {
  return add(CallKind::REDUCE_SCATTER, from, to, count, type, reduction, 0, comm, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return add(CallKind::BROADCAST, from, to, count, type, ncclSum, root, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return add(CallKind::ALL_GATHER, from, to, count, type, ncclSum, 0, comm, stream);
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(CallKind::SEND, from, nullptr, count, type, ncclSum, peer, comm, stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return add(CallKind::RECEIVE, nullptr, to, count, type, ncclSum, peer, comm, stream);
}
