// A communicator: processes that share a nameless piece of memory, with a pipe of bytes from each to each.
//
// Every call swaps one message with each rank that takes part, so it ends only when they have all reached it. A rank's
// streams run late, but a peer that waits makes them run. Callers hold the emulator's lock.
#ifndef DDP_EMULATOR_LIBRARIES_NCCL_COMMUNICATOR_H
#define DDP_EMULATOR_LIBRARIES_NCCL_COMMUNICATOR_H

#include <atomic>
#include <deque>
#include <string>
#include <vector>

#include "nccl.h"
#include "runtime/emulator.h"

namespace emulator {

enum class CallKind { ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, SEND, RECEIVE };

// Messages keep their order within each of these.
enum Channel { COLLECTIVES, SENDS, RECEIVES, CHANNEL_COUNT };

// What the two ends of a message must agree on. `launch` counts their collectives with each other, on any communicator.
struct Signature {
  CallKind kind;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int root;
  uint64_t count, launch;
};

struct Message {
  Signature signature;
  std::string payload;
};

struct Link {
  std::string unsent, unparsed;
  size_t sent_bytes = 0;
  std::deque<Message> inboxes[CHANNEL_COUNT];
};

struct SharedRank;

} // namespace emulator

struct ncclComm {
  int size, rank, device, file;
  bool is_blocking, is_connected = false, is_finalized = false, is_closed = false;
  ncclResult_t error = ncclSuccess;
  emulator::SharedRank *shared = nullptr;
  std::vector<emulator::Link> links;
  std::deque<emulator::Mark> unfinished;

  // A launch that has returned ncclInProgress, and is not on its stream yet.
  std::function<void()> deferred;
  int launch_count = 0, polls = 0;

  int process_of(int peer) const;
  ncclResult_t state();
  void post(int peer, emulator::Channel channel, const emulator::Signature &signature, const char *data, size_t bytes);
  // Moves bytes through the pipes. Returns whether all that was posted has left.
  bool pump();
};

#endif
