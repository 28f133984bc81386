#include "libraries/nccl_communicator.h"

#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

namespace emulator {

static constexpr int MAX_RANKS = 16, PAUSE_MICROSECONDS = 200, DEFAULT_VERSION = 22809;
static constexpr size_t PIPE_BYTES = 256 << 10;

struct Pipe {
  std::atomic<uint64_t> written, read;
  char bytes[PIPE_BYTES];
};

struct SharedRank {
  std::atomic<int> process;
  int size;
  uint64_t gpu;
  Pipe from[MAX_RANKS];
};

struct Header {
  Signature signature;
  Channel channel;
  size_t bytes;
};

// The memory is found through the descriptor of the process that made the id.
struct Id {
  int process, file;
};

static auto &communicators = *new std::vector<ncclComm_t>;
static const char *last_error = "";

static bool is_awaited(ncclComm_t comm) {
  comm->pump();
  for (const Link &link : comm->links) {
    for (const auto &inbox : link.inboxes) {
      if (!inbox.empty()) {
        return true;
      }
    }
  }
  return false;
}

// A real GPU goes on with its queue whatever the host does.
static void serve_waiting_peers() {
  sigset_t signals;
  sigfillset(&signals);
  sigdelset(&signals, SIGSEGV);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  for (;;) {
    usleep(PAUSE_MICROSECONDS);
    Guard guard(lock());
    for (ncclComm_t comm : communicators) {
      while (!comm->is_closed && !comm->unfinished.empty() && is_awaited(comm) &&
             try_to_reach(comm->unfinished.front())) {
      }
    }
  }
}

static ncclResult_t settle(ncclComm_t comm) {
  for (;; usleep(PAUSE_MICROSECONDS)) {
    Guard guard(lock());
    if (ncclResult_t state = comm->state(); state != ncclInProgress) {
      return state;
    }
  }
}

static void check_arrivals(ncclComm_t comm) {
  for (int rank = 0; rank < comm->size; rank++) {
    if (comm->process_of(rank) == 0) {
      return;
    }
  }
  comm->is_connected = true;
  close(comm->file);
  for (int rank = 0; rank < comm->size; rank++) {
    for (int other = 0; other < rank; other++) {
      if (comm->shared[rank].gpu == comm->shared[other].gpu || comm->shared[rank].size != comm->shared[other].size) {
        comm->error = ncclInvalidUsage;
        last_error = "two ranks use the same GPU, or give different sizes";
      }
    }
  }
}

static void write_pipe(Pipe &pipe, Link &link) {
  while (link.sent_bytes < link.unsent.size() && pipe.written - pipe.read < PIPE_BYTES) {
    size_t start = pipe.written % PIPE_BYTES, room = PIPE_BYTES - std::max<size_t>(start, pipe.written - pipe.read);
    size_t bytes = link.unsent.copy(pipe.bytes + start, room, link.sent_bytes);
    link.sent_bytes += bytes;
    pipe.written += bytes;
  }
  if (link.sent_bytes == link.unsent.size()) {
    link.unsent.clear();
    link.sent_bytes = 0;
  }
}

static void read_pipe(Pipe &pipe, Link &link) {
  while (pipe.read < pipe.written) {
    size_t start = pipe.read % PIPE_BYTES, bytes = std::min<size_t>(PIPE_BYTES - start, pipe.written - pipe.read);
    link.unparsed.append(pipe.bytes + start, bytes);
    pipe.read += bytes;
  }
  Header header{};
  while (link.unparsed.copy((char *)&header, sizeof header) == sizeof header &&
         link.unparsed.size() >= sizeof header + header.bytes) {
    link.inboxes[header.channel].push_back({header.signature, link.unparsed.substr(sizeof header, header.bytes)});
    link.unparsed.erase(0, sizeof header + header.bytes);
  }
}

} // namespace emulator

using namespace emulator;

int ncclComm::process_of(int peer) const { return shared[peer].process; }

ncclResult_t ncclComm::state() {
  if (!is_connected) {
    check_arrivals(this);
  }
  if (deferred && ++polls % 2 == 0) {
    deferred();
    deferred = nullptr;
  }
  bool is_flushing = is_finalized && !unfinished.empty() && !try_to_reach(unfinished.back());
  return error ? error : !is_connected || deferred || is_flushing ? ncclInProgress : ncclSuccess;
}

void ncclComm::post(int peer, Channel channel, const Signature &signature, const char *data, size_t bytes) {
  Header header = {signature, channel, bytes};
  links[peer].unsent.append((const char *)&header, sizeof header).append(data, bytes);
}

bool ncclComm::pump() {
  bool has_sent_all = true;
  for (int peer = 0; peer < size; peer++) {
    write_pipe(shared[peer].from[rank], links[peer]);
    read_pipe(shared[rank].from[peer], links[peer]);
    has_sent_all &= links[peer].unsent.empty();
  }
  return has_sent_all;
}

ncclResult_t ncclGetVersion(int *version) {
  *version = (int)number_variable("DDP_EMULATOR_NCCL_VERSION", DEFAULT_VERSION, DEFAULT_VERSION);
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  static const char *const TEXTS[] = {"no error",         "CUDA error",    "system error", "internal error",
                                      "invalid argument", "invalid usage", "remote error", "in progress"};
  return TEXTS[result];
}

const char *ncclGetLastError(ncclComm_t /*comm*/) { return last_error; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  Id made = {getpid(), memfd_create("emulated-nccl", MFD_CLOEXEC)};
  *id = {};
  memcpy(id->internal, &made, sizeof made);
  return made.file >= 0 && ftruncate(made.file, MAX_RANKS * sizeof(SharedRank)) == 0 ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
  if (size > MAX_RANKS || rank < 0 || rank >= size) {
    return ncclInvalidArgument;
  }
  Id maker{};
  memcpy(&maker, id.internal, sizeof maker);
  std::string path = "/proc/" + std::to_string(maker.process) + "/fd/" + std::to_string(maker.file);
  int file = maker.process == getpid() ? maker.file : open(path.c_str(), O_RDWR | O_CLOEXEC);
  void *memory = mmap(nullptr, MAX_RANKS * sizeof(SharedRank), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) {
    return ncclSystemError;
  }
  {
    Guard guard(lock());
    *comm = new ncclComm{size, rank, current_device(), file, !config || config->blocking != 0};
    (*comm)->shared = (SharedRank *)memory;
    (*comm)->links.resize(size);
    SharedRank &own = (*comm)->shared[rank];
    const char *host = getenv("NCCL_HOSTID");
    own.gpu = std::hash<std::string>()(host ? host : "") + current_device();
    own.size = size;
    own.process = getpid();
    if (communicators.empty()) {
      std::thread(serve_waiting_peers).detach();
    }
    communicators.push_back(*comm);
  }
  return (*comm)->is_blocking ? settle(*comm) : ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  Guard guard(lock());
  if (!comm || comm->is_closed) {
    return ncclInvalidArgument;
  }
  *state = comm->state();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  {
    Guard guard(lock());
    if (comm->is_finalized || comm->is_closed || !comm->is_connected || comm->deferred) {
      return ncclInvalidArgument;
    }
    comm->is_finalized = true;
  }
  return comm->is_blocking ? settle(comm) : ncclInProgress;
}

// The object stays, as queued work points to it, and so that a later use is refused.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Guard guard(lock());
  if (comm && comm->is_closed) {
    fault("an NCCL communicator was ended twice");
  }
  if (comm) {
    comm->is_closed = true;
    comm->links.clear();
    munmap(comm->shared, MAX_RANKS * sizeof(SharedRank));
  }
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm && !comm->is_closed) {
    ncclCommFinalize(comm);
    settle(comm);
  }
  return ncclCommAbort(comm);
}
