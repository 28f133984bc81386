// Launches kernels and schedules their threads.
//
// Blocks run one after another. A fiber runs one thread after another until one of them must wait, and only then is a
// second fiber taken: so a kernel that never waits is a plain loop. A warp runs as far ahead of the others as it can.
#define EMULATOR_SCHEDULER
#include <cstdarg>
#include <cstdio>
#include <map>
#include <sys/mman.h>
#include <vector>

#include "cuda_runtime.h"
#include "runtime/fibers.h"
#include "runtime/parts.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulator {

static constexpr size_t STACK_BYTES = 128 << 10, GUARD_BYTES = 4096, MAX_PARAMETER_BYTES = 4096;

struct Thread {
  uint3 index;
  Fiber *fiber;
  WarpCall call;
  unsigned mask;
  int source_lane;
  uint64_t value, result;
};

struct Warp {
  unsigned lanes, exited, meeting;
};

Span stacks;
int running_device, running_thread;

static Kernel kernel;
static void **arguments;
static bool is_reversed;
static int thread_count, started_count, exited_count;
static Thread threads[MAX_BLOCK_THREADS];
static Warp warps[MAX_BLOCK_THREADS / WARP];
static struct { int arrived, line, true_count, result; } block_barrier;

// Threads that can go on, the next one last.
static int ready[MAX_BLOCK_THREADS], ready_count;
static Fiber host_fiber, fibers[MAX_BLOCK_THREADS], *idle_fibers[MAX_BLOCK_THREADS], *running_fiber;
static int fiber_count, idle_count;

static auto &granted_shared_bytes = *new std::map<std::pair<const void *, int>, size_t>;

void kernel_fault(const void *code, const char *format, ...) {
  char message[512];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  print_source("in the kernel", (const void *)kernel.function);
  print_source("at", code ? (const char *)code - 1 : nullptr);
  fault("thread %d of block (%u, %u, %u) %s", running_thread, blockIdx.x, blockIdx.y, blockIdx.z, message);
}

static void become(int thread) {
  running_thread = thread;
  threadIdx = threads[thread].index;
}

// Whole warps may leave before a barrier; a part of one may not.
static void release_barrier_if_full() {
  if (block_barrier.arrived == 0 || block_barrier.arrived + exited_count < thread_count) {
    return;
  }
  for (int position = 0; position < thread_count; position++) {
    int thread = is_reversed ? position : thread_count - 1 - position;
    const Warp &warp = warps[thread / WARP];
    if (warp.exited == 0) {
      ready[ready_count++] = thread;
    } else if (warp.exited != warp.lanes) {
      kernel_fault(nullptr, "meets a divergent barrier: a part of warp %d never reaches the __syncthreads on line %d",
                   thread / WARP, block_barrier.line);
    }
  }
  block_barrier = {0, 0, 0, block_barrier.true_count};
  note_barrier();
}

static void run_threads();

static Fiber *take_fiber() {
  if (idle_count > 0) {
    return idle_fibers[--idle_count];
  }
  char *stack = stacks.start + (fiber_count + 1) * STACK_BYTES;
  mprotect(stack, GUARD_BYTES, PROT_NONE);
  // Stacks that all began at the same offset would compete for the same lines of the cache.
  size_t stagger = (size_t)fiber_count % 128 * 320;
  fibers[fiber_count].prepare(stack + GUARD_BYTES, STACK_BYTES - GUARD_BYTES - stagger, run_threads);
  return &fibers[fiber_count++];
}

static void switch_to(Fiber *next) {
  Fiber *current = running_fiber;
  running_fiber = next;
  if (next != current) {
    current->switch_to(*next);
  }
}

static void let_others_run() {
  if (ready_count > 0) {
    become(ready[--ready_count]);
    switch_to(threads[running_thread].fiber);
  } else if (started_count < thread_count) {
    switch_to(take_fiber());
  } else if (exited_count == thread_count) {
    switch_to(&host_fiber);
  } else {
    for (int warp = 0; warp * WARP < thread_count; warp++) {
      if (warps[warp].meeting) {
        kernel_fault(nullptr, "meets a divergent shuffle or vote: lanes %#x of warp %d wait for lanes that never come",
                     warps[warp].meeting, warp);
      }
    }
    kernel_fault(nullptr, "waits for ever");
  }
}

static void run_threads() {
  for (;;) {
    while (ready_count == 0 && started_count < thread_count) {
      int thread = is_reversed ? thread_count - 1 - started_count : started_count;
      started_count++;
      threads[thread].fiber = running_fiber;
      become(thread);
      kernel.call(kernel.function, arguments);
      warps[thread / WARP].exited |= 1U << thread % WARP;
      exited_count++;
      release_barrier_if_full();
    }
    idle_fibers[idle_count++] = running_fiber;
    let_others_run();
  }
}

int barrier(bool predicate, int line) {
  if (block_barrier.arrived++ > 0 && block_barrier.line != line) {
    kernel_fault(__builtin_return_address(0), "meets a divergent barrier: it waits on line %d, and others on line %d",
                 line, block_barrier.line);
  }
  block_barrier.line = line;
  block_barrier.true_count += predicate;
  release_barrier_if_full();
  let_others_run();
  return block_barrier.result;
}

static int source_lane(WarpCall call, int lane, int operand, int width) {
  int first = lane & -width, source = lane;
  if (call == WarpCall::SHUFFLE) {
    source = first + (operand & (width - 1));
  } else if (call == WarpCall::SHUFFLE_UP && lane - operand >= first) {
    source = lane - operand;
  } else if (call == WarpCall::SHUFFLE_DOWN && lane + operand < first + width) {
    source = lane + operand;
  } else if (call == WarpCall::SHUFFLE_XOR && (lane ^ operand) < first + width) {
    source = lane ^ operand;
  }
  return source;
}

static unsigned lanes_holding(const Thread *lanes, unsigned mask, uint64_t value) {
  unsigned found = 0;
  for (int lane = 0; lane < WARP; lane++) {
    found |= (unsigned)(mask >> lane & 1 && lanes[lane].value == value) << lane;
  }
  return found;
}

static void complete_meeting(int warp, WarpCall call, unsigned mask, const void *code) {
  Thread *lanes = &threads[(ptrdiff_t)warp * WARP];
  unsigned votes = call == WarpCall::VOTE ? lanes_holding(lanes, mask, 1) : 0;
  for (int position = 0; position < WARP; position++) {
    int lane = is_reversed ? position : WARP - 1 - position;
    Thread &thread = lanes[lane];
    if (!(mask >> lane & 1)) {
      continue;
    }
    if (thread.call != call || thread.mask != mask) {
      kernel_fault(code, "meets a divergent shuffle or vote: lane %d makes another call, or gives another mask", lane);
    }
    if (call >= WarpCall::SHUFFLE) {
      thread.result = mask >> thread.source_lane & 1 ? lanes[thread.source_lane].value : UINT64_MAX;
    } else {
      thread.result = call == WarpCall::MATCH ? lanes_holding(lanes, mask, thread.value) : votes;
    }
    ready[ready_count++] = warp * WARP + lane;
  }
  warps[warp].meeting &= ~mask;
  if (call == WarpCall::SYNC) {
    note_warp_barrier(warp);
  }
}

uint64_t meet_warp(WarpCall call, unsigned mask, uint64_t value, int operand, int width) {
  int lane = running_thread % WARP;
  Warp &warp = warps[running_thread / WARP];
  if (!(mask >> lane & 1) || width < 1 || width > WARP || (width & (width - 1))) {
    kernel_fault(__builtin_return_address(0), "gives a warp call the mask %#x and the width %d", mask, width);
  }
  Thread &thread = threads[running_thread];
  thread.call = call;
  thread.mask = mask & warp.lanes;
  thread.value = value;
  thread.source_lane = source_lane(call, lane, operand, width);
  warp.meeting |= 1U << lane;
  if ((warp.meeting & thread.mask) == thread.mask) {
    complete_meeting(running_thread / WARP, call, thread.mask, __builtin_return_address(0));
  }
  let_others_run();
  return thread.result;
}

static void run_grid() {
  static uint32_t turn;
  is_reversed = in_reverse(turn);
  thread_count = 0;
  for (unsigned z = 0; z < blockDim.z; z++) {
    for (unsigned y = 0; y < blockDim.y; y++) {
      for (unsigned x = 0; x < blockDim.x; x++) {
        threads[thread_count++].index = {x, y, z};
      }
    }
  }
  uint64_t plane = (uint64_t)gridDim.x * gridDim.y, block_count = plane * gridDim.z;
  for (uint64_t position = 0; position < block_count; position++) {
    uint64_t block = is_reversed ? block_count - 1 - position : position;
    blockIdx = {(unsigned)(block % gridDim.x), (unsigned)(block % plane / gridDim.x), (unsigned)(block / plane)};
    for (int first = 0; first < thread_count; first += WARP) {
      warps[first / WARP] = {thread_count - first >= WARP ? ~0U : (1U << (thread_count - first)) - 1, 0, 0};
    }
    started_count = exited_count = 0;
    begin_block();
    running_fiber = &host_fiber;
    switch_to(take_fiber());
  }
}

static bool fits_hardware(dim3 grid, dim3 block) {
  uint64_t block_threads = (uint64_t)block.x * block.y * block.z;
  return block_threads >= 1 && block_threads <= MAX_BLOCK_THREADS && block.z <= 64 && grid.x >= 1 &&
         grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= UINT16_MAX && grid.z >= 1 && grid.z <= UINT16_MAX;
}

cudaError_t launch(const Kernel &launched, dim3 grid, dim3 block, void **given, size_t shared_bytes,
                   cudaStream_t stream) {
  Guard guard(lock());
  int device = current_device();
  if (!is_stream(stream) || device_of(stream) != device) {
    return report(cudaErrorInvalidResourceHandle);
  }
  if (!has_kernel_image(device)) {
    return report(cudaErrorNoKernelImageForDevice);
  }
  if (!fits_hardware(grid, block)) {
    return report(cudaErrorInvalidConfiguration);
  }
  auto grant = granted_shared_bytes.find({(const void *)launched.function, device});
  bool has_grant = grant != granted_shared_bytes.end();
  std::vector<char> bytes;
  std::vector<size_t> offsets;
  for (int i = 0; i < launched.parameter_count; i++) {
    offsets.push_back((bytes.size() + launched.alignments[i] - 1) & -launched.alignments[i]);
    bytes.resize(offsets[i] + launched.sizes[i]);
    memcpy(&bytes[offsets[i]], given[i], launched.sizes[i]);
  }
  if (shared_bytes > (has_grant ? grant->second : DEFAULT_SHARED_BYTES) || bytes.size() > MAX_PARAMETER_BYTES) {
    return report(cudaErrorInvalidValue);
  }
  if (!stacks.start) {
    stacks = reserve((MAX_BLOCK_THREADS + 1) * STACK_BYTES, PROT_READ | PROT_WRITE);
  }
  enqueue(stream, [=, bytes = std::move(bytes), offsets = std::move(offsets)] {
    std::copy(bytes.begin(), bytes.end(), stacks.start);
    arguments = (void **)(stacks.start + MAX_PARAMETER_BYTES);
    for (size_t i = 0; i < offsets.size(); i++) {
      arguments[i] = stacks.start + offsets[i];
    }
    kernel = launched;
    gridDim = grid;
    blockDim = block;
    running_device = device;
    begin_kernel(shared_bytes, has_grant ? shared_bytes_of(device) : DEFAULT_SHARED_BYTES);
    run_grid();
  });
  return driver_status();
}

} // namespace emulator

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute /*attribute*/, int value) {
  using namespace emulator;
  Guard guard(lock());
  if (value < 0 || (size_t)value > shared_bytes_of(current_device())) {
    return report(cudaErrorInvalidValue);
  }
  granted_shared_bytes[{kernel, current_device()}] = value;
  return driver_status();
}
