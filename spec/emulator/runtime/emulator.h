// What the stand-ins for CUDA's libraries may ask of the emulated GPUs.
//
// A call checks its arguments at once, copies what it needs from the host, and queues its work. The work runs late,
// on any thread, and only then may it touch device memory. Whatever the real thing refuses gives the same status here;
// whatever it would do wrong in silence is a fault, which ends the process with a message.
#ifndef DDP_EMULATOR_RUNTIME_EMULATOR_H
#define DDP_EMULATOR_RUNTIME_EMULATOR_H

#include <cstdint>
#include <functional>
#include <mutex>

#include "cuda_runtime_api.h"

namespace emulator {

// Every byte of memory that nothing has written: a NaN in each real dtype.
constexpr int POISON = 0xff;

[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char *format, ...);

// Guards all the emulator's state. The functions below take it themselves.
std::recursive_mutex &lock();
using Guard = std::lock_guard<std::recursive_mutex>;

int current_device();
int device_of(cudaStream_t stream);

// 90 for sm_90.
int capability_of(int device);

// Whether DDP_EMULATOR_REFUSES holds this word.
bool is_told_to_refuse(const char *what);

long number_variable(const char *name, long otherwise, long most);

void enqueue(cudaStream_t stream, std::function<void()> work);

// A place in a stream: the end of its first `count` pieces of work.
struct Mark {
  cudaStream_t stream;
  uint64_t count;
};

// For work that waits for another process: `attempt` is called until it returns true.
Mark enqueue_attempts(cudaStream_t stream, std::function<bool()> attempt);

// Runs what `mark` needs and nothing else. Returns false if some of that must still wait.
bool try_to_reach(Mark mark);

// A fault unless these bytes lie in one block of memory that the stream's GPU can reach.
void require_device_memory(cudaStream_t stream, const void *data, size_t bytes, const char *what);

// The same, and then poisons both ends of it, as a library leaves nothing of use in its workspace.
void spoil_workspace(cudaStream_t stream, void *data, size_t bytes, const char *what);

} // namespace emulator

#endif
