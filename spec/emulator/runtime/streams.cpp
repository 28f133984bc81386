// Streams and events. Work runs only when the host waits for it, and then only the work that the wait covers.
//
// Where one stream waits for another, either may go first until the wait: both orders are used. So whatever is not
// ordered by an event happens in the wrong order, at once or within a few tries.
#include <deque>
#include <set>
#include <unistd.h>
#include <vector>

#include "runtime/parts.h"

using namespace emulator;

// Either `attempt`, or a wait for `awaited`.
struct Work {
  std::function<bool()> attempt;
  Mark awaited;
};

// Streams are never freed, as marks may outlive them.
struct CUstream_st {
  int device = 0;
  bool follows_default = false, is_destroyed = false;
  uint64_t finished = 0;
  int polls = 0;
  std::deque<Work> queue;

  Mark end() { return {this, finished + queue.size()}; }
};

struct CUevent_st {
  int device;
  Mark mark;
  int polls;
};

namespace emulator {

// A real queue is about as deep. A host that polls sees "not ready" a few times before the work runs.
static constexpr size_t QUEUE_DEPTH = 1024;
static constexpr int POLLS_BEFORE_RUNNING = 2, PAUSE_MICROSECONDS = 50;

// Other threads may still call in while the process exits, so nothing here has a destructor.
static auto &streams = *new std::vector<cudaStream_t>;
static auto &events = *new std::set<cudaEvent_t>;
static cudaStream_t default_streams[MAX_DEVICES];

static cudaStream_t make_stream(bool follows_default) {
  auto *stream = new CUstream_st;
  stream->device = current_device();
  stream->follows_default = follows_default;
  streams.push_back(stream);
  return stream;
}

static cudaStream_t resolve(cudaStream_t stream) {
  if (!stream && !default_streams[current_device()]) {
    default_streams[current_device()] = make_stream(false);
  }
  return stream ? stream : default_streams[current_device()];
}

bool is_stream(cudaStream_t stream) {
  for (cudaStream_t known : streams) {
    if (known == stream) {
      return !known->is_destroyed;
    }
  }
  return !stream;
}

int device_of(cudaStream_t stream) { return stream ? stream->device : current_device(); }

static bool is_reached(Mark mark) { return !mark.stream || mark.stream->finished >= mark.count; }

static bool advance(Mark mark, bool others_first) {
  if (is_reached(mark)) {
    return true;
  }
  cudaStream_t stream = mark.stream;
  for (uint64_t count = stream->finished; others_first && count < mark.count; count++) {
    if (count >= stream->finished && !advance(stream->queue[count - stream->finished].awaited, true)) {
      break;
    }
  }
  while (!is_reached(mark)) {
    Work &work = stream->queue.front();
    if (!(work.attempt ? work.attempt() : advance(work.awaited, others_first))) {
      return false;
    }
    stream->queue.pop_front();
    stream->finished++;
  }
  return true;
}

bool try_to_reach(Mark mark) {
  static uint32_t turn;
  Guard guard(lock());
  if (is_reached(mark)) {
    return true;
  }
  DeviceAccess access;
  return advance(mark, !in_reverse(turn));
}

static void reach(Mark mark) {
  while (!try_to_reach(mark)) {
    usleep(PAUSE_MICROSECONDS);
  }
}

static void add_wait(cudaStream_t stream, Mark awaited) {
  if (!is_reached(awaited) && awaited.stream != stream) {
    stream->queue.push_back({nullptr, awaited});
  }
}

// The default stream and the streams made without cudaStreamNonBlocking wait for each other.
static cudaStream_t resolve_and_order(cudaStream_t given) {
  cudaStream_t stream = resolve(given), default_stream = default_streams[stream->device];
  if (stream == default_stream) {
    for (cudaStream_t other : streams) {
      if (other->follows_default && other->device == stream->device) {
        add_wait(stream, other->end());
      }
    }
  } else if (stream->follows_default && default_stream) {
    add_wait(stream, default_stream->end());
  }
  return stream;
}

Mark enqueue_attempts(cudaStream_t stream, std::function<bool()> attempt) {
  Guard guard(lock());
  if (!is_stream(stream)) {
    fault("work was queued on a stream that does not exist");
  }
  stream = resolve_and_order(stream);
  stream->queue.push_back({std::move(attempt), {}});
  stream->polls = 0;
  if (stream->queue.size() > QUEUE_DEPTH) {
    try_to_reach({stream, stream->finished + 1});
  }
  return stream->end();
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  Mark mark = enqueue_attempts(stream, [work = std::move(work)] {
    work();
    return true;
  });
  if (settings().launches_block) {
    try_to_reach(mark);
  }
}

static Mark end_of(cudaStream_t stream) {
  Guard guard(lock());
  return resolve_and_order(stream)->end();
}

void finish_stream(cudaStream_t stream) { reach(end_of(stream)); }

void finish_device(int device) {
  static uint32_t turn;
  std::deque<Mark> ends;
  {
    Guard guard(lock());
    bool newest_first = !in_reverse(turn);
    for (cudaStream_t stream : streams) {
      if (stream->device == device) {
        ends.insert(newest_first ? ends.begin() : ends.end(), stream->end());
      }
    }
  }
  for (Mark end : ends) {
    reach(end);
  }
}

static cudaError_t poll(Mark mark, int &polls) {
  return is_reached(mark) || (++polls > POLLS_BEFORE_RUNNING && try_to_reach(mark)) ? cudaSuccess : cudaErrorNotReady;
}

static cudaError_t stream_status(cudaStream_t stream) {
  Guard guard(lock());
  return is_stream(stream) ? driver_status() : report(cudaErrorInvalidResourceHandle);
}

} // namespace emulator

cudaError_t cudaDeviceSynchronize() {
  finish_device(current_device());
  return driver_status();
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  if (least) {
    *least = 0;
  }
  if (greatest) {
    *greatest = -5;
  }
  return driver_status();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  Guard guard(lock());
  *stream = make_stream(flags != cudaStreamNonBlocking);
  return driver_status();
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Guard guard(lock());
  if (!stream || !is_stream(stream)) {
    return report(cudaErrorInvalidResourceHandle);
  }
  stream->is_destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  cudaError_t status = stream_status(stream);
  if (status == cudaSuccess) {
    finish_stream(stream);
  }
  return status;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  Guard guard(lock());
  cudaError_t status = stream_status(stream);
  return status ? status : poll(end_of(stream), resolve(stream)->polls);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Guard guard(lock());
  if (!is_stream(stream) || !events.count(event)) {
    return report(cudaErrorInvalidResourceHandle);
  }
  add_wait(resolve(stream), event->mark);
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
  cudaError_t status = stream_status(stream);
  if (status == cudaSuccess) {
    enqueue(stream, [=] { function(argument); });
  }
  return status;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /*flags*/) {
  Guard guard(lock());
  *event = new CUevent_st{current_device(), {}, 0};
  events.insert(*event);
  return driver_status();
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  Guard guard(lock());
  if (!events.erase(event)) {
    return report(cudaErrorInvalidResourceHandle);
  }
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Guard guard(lock());
  if (!is_stream(stream) || !events.count(event) || event->device != device_of(stream)) {
    return report(cudaErrorInvalidResourceHandle);
  }
  event->mark = end_of(stream);
  event->polls = 0;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Mark mark{};
  {
    Guard guard(lock());
    if (!events.count(event)) {
      return report(cudaErrorInvalidResourceHandle);
    }
    mark = event->mark;
  }
  reach(mark);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  Guard guard(lock());
  return events.count(event) ? poll(event->mark, event->polls) : report(cudaErrorInvalidResourceHandle);
}
