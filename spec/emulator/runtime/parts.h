// How the parts of the emulated runtime reach each other. Callers hold the lock, except for `settings` and `report`.
#ifndef DDP_EMULATOR_RUNTIME_PARTS_H
#define DDP_EMULATOR_RUNTIME_PARTS_H

#include "runtime/emulator.h"

namespace emulator {

constexpr int MAX_DEVICES = 16, WARP = 32, MAX_BLOCK_THREADS = 1024;
constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES = 227 << 10;

struct Span {
  char *start = nullptr;
  size_t bytes = 0;
  bool holds(const void *address) const { return (uintptr_t)address - (uintptr_t)start < bytes; }
};

// Address space that costs nothing until it is touched.
Span reserve(size_t bytes, int protection);

// devices.cpp

enum class Order { ALTERNATE, FORWARD, REVERSE };

struct Settings {
  bool has_driver, launches_block;
  int device_count, multiprocessors;
  int capabilities[MAX_DEVICES];
  size_t capacity, taken_by_others;
  Order order;
};
const Settings &settings();

// The most that a block can be granted.
size_t shared_bytes_of(int device);
bool has_kernel_image(int device);

// Picks one of the two orders. `turn` counts the caller's choices.
bool in_reverse(uint32_t &turn);

// Notes an error for cudaGetLastError, and returns it.
cudaError_t report(cudaError_t status);
cudaError_t driver_status();

// Prints the function and line that hold this code.
void print_source(const char *label, const void *code);

// streams.cpp

// Whether this stream exists. The null one is the current device's default stream.
bool is_stream(cudaStream_t stream);

// These wait, so the caller must not hold the lock.
void finish_stream(cudaStream_t stream);
void finish_device(int device);

// memory.cpp

// Device memory can be touched while one of these lives.
struct DeviceAccess {
  DeviceAccess();
  ~DeviceAccess();
};

bool is_device_address(const void *address);
bool is_pinned(const void *data, size_t bytes);

// Returns why `device` cannot touch these bytes, or null if it can. A negative device stands for any.
const char *refusal_of_access(int device, const void *data, size_t bytes, bool is_by_kernel = false);

// threads.cpp

// The fibers' stacks, and the parameters of the kernel that runs.
extern Span stacks;
extern int running_device, running_thread;

[[noreturn]] __attribute__((format(printf, 2, 3))) void kernel_fault(const void *code, const char *format, ...);

// accesses.cpp

void begin_kernel(size_t dynamic_bytes, size_t allowed_bytes);
void begin_block();
void note_barrier();
void note_warp_barrier(int warp);

} // namespace emulator

#endif
