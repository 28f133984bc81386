// Device memory and pinned memory.
//
// All GPUs' blocks lie in one arena, with a gap after each, and a table says whose each granule is and how much of it
// was asked for. The arena is out of reach except while a stream's work runs: through a protection key, which is quick
// and holds for one thread, or else through the page tables.
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sys/mman.h>

#include "runtime/parts.h"

using namespace emulator;

namespace emulator {

static constexpr size_t ARENA_BYTES = 32ULL << 30, GRANULE = 256, GAP = 4 * GRANULE, PAGE = 4096;

struct Granule {
  uint16_t used_bytes : 9, device : 7;
  uint16_t bytes_for_kernels; // Follows emulator_set_bounds in the order of the stream.
};

struct Block {
  size_t bytes;
  int device;
};

static Span arena;
static Granule *granules;
static size_t highest_offset, used_bytes[MAX_DEVICES];
static int protection_key = -1, access_depth;
static struct sigaction earlier_handler;
static auto &blocks = *new std::map<size_t, Block>;
static auto &pinned_blocks = *new std::map<const char *, size_t>;

static size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

Span reserve(size_t bytes, int protection) {
  void *start = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fault("could not reserve %zu MB of address space", bytes >> 20);
  }
  return {(char *)start, bytes};
}

static void on_segmentation_fault(int /*signal*/, siginfo_t *details, void * /*context*/) {
  if (arena.holds(details->si_addr)) {
    fault("the host touched device memory at %p", details->si_addr);
  }
  sigaction(SIGSEGV, &earlier_handler, nullptr); // The instruction runs again, and fails as it would have.
}

static void set_up_arena() {
  arena = reserve(ARENA_BYTES, PROT_NONE);
  granules = (Granule *)reserve(ARENA_BYTES / GRANULE * sizeof(Granule), PROT_READ | PROT_WRITE).start;
  protection_key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  if (protection_key >= 0 && pkey_mprotect(arena.start, arena.bytes, PROT_READ | PROT_WRITE, protection_key) != 0) {
    protection_key = -1;
  }
  struct sigaction handler {};
  handler.sa_sigaction = on_segmentation_fault;
  handler.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &handler, &earlier_handler);
}

static void allow_access(bool allowed) {
  if (protection_key >= 0) {
    pkey_set(protection_key, allowed ? 0 : PKEY_DISABLE_ACCESS);
  } else if (highest_offset > 0) {
    mprotect(arena.start, round_up(highest_offset, PAGE), allowed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
}

DeviceAccess::DeviceAccess() {
  if (access_depth++ == 0) {
    allow_access(true);
  }
}

DeviceAccess::~DeviceAccess() {
  if (--access_depth == 0) {
    allow_access(false);
  }
}

bool is_device_address(const void *address) { return arena.holds(address); }

bool is_pinned(const void *data, size_t bytes) {
  auto next = pinned_blocks.upper_bound((const char *)data);
  if (next == pinned_blocks.begin()) {
    return false;
  }
  --next;
  return (const char *)data + bytes <= next->first + next->second;
}

const char *refusal_of_access(int device, const void *data, size_t bytes, bool is_by_kernel) {
  if (!arena.holds(data)) {
    return is_pinned(data, bytes) ? nullptr : (uintptr_t)data < PAGE ? "a null pointer" : "host memory";
  }
  size_t first = (const char *)data - arena.start, last = first + bytes - 1;
  for (size_t index = first / GRANULE; index <= last / GRANULE; index++) {
    size_t usable_bytes = is_by_kernel ? granules[index].bytes_for_kernels : granules[index].used_bytes;
    if (usable_bytes <= (index == last / GRANULE ? last % GRANULE : GRANULE - 1)) {
      return "memory outside every allocated block";
    }
  }
  return device < 0 || granules[first / GRANULE].device == device ? nullptr : "another GPU's memory";
}

void require_device_memory(cudaStream_t stream, const void *data, size_t bytes, const char *what) {
  Guard guard(lock());
  if (const char *refusal = bytes ? refusal_of_access(device_of(stream), data, bytes) : nullptr) {
    fault("%s (%zu bytes at %p) reaches %s", what, bytes, data, refusal);
  }
}

void spoil_workspace(cudaStream_t stream, void *data, size_t bytes, const char *what) {
  require_device_memory(stream, data, bytes, what);
  size_t end_bytes = std::min(bytes, 4 * PAGE);
  if (bytes > 0) {
    memset(data, POISON, end_bytes);
    memset((char *)data + bytes - end_bytes, POISON, end_bytes);
  }
}

static void mark_granules(size_t offset, Block block, bool is_used) {
  for (size_t done = 0; done < block.bytes; done += GRANULE) {
    Granule &granule = granules[(offset + done) / GRANULE];
    granule.used_bytes = is_used ? std::min(GRANULE, block.bytes - done) : 0;
    granule.bytes_for_kernels = granule.used_bytes;
    granule.device = block.device;
  }
}

static size_t free_bytes_of(int device) {
  return settings().capacity - settings().taken_by_others - used_bytes[device];
}

// The last block's end, while that is low, so that a stale pointer rarely meets a new block; then the first hole.
static size_t find_room(size_t bytes) {
  if (highest_offset < settings().capacity) {
    return highest_offset + GAP;
  }
  size_t offset = GAP;
  for (const auto &[start, block] : blocks) {
    if (offset + bytes + GAP <= start) {
      break;
    }
    offset = start + round_up(block.bytes, GRANULE) + GAP;
  }
  return offset;
}

} // namespace emulator

cudaError_t cudaMalloc(void **data, size_t bytes) {
  Guard guard(lock());
  *data = nullptr;
  if (driver_status() || bytes == 0) {
    return driver_status();
  }
  if (!arena.start) {
    set_up_arena();
  }
  Block block = {bytes, current_device()};
  size_t offset = find_room(bytes);
  if (bytes > free_bytes_of(block.device) || offset + bytes + GAP > ARENA_BYTES) {
    return report(cudaErrorMemoryAllocation);
  }
  blocks[offset] = block;
  used_bytes[block.device] += bytes;
  highest_offset = std::max(highest_offset, offset + round_up(bytes, GRANULE));
  mark_granules(offset, block, true);
  DeviceAccess access;
  *data = memset(arena.start + offset, POISON, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void *data) {
  if (!data) {
    return driver_status();
  }
  finish_device(current_device());
  Guard guard(lock());
  auto found = blocks.find((uintptr_t)data - (uintptr_t)arena.start);
  if (found == blocks.end()) {
    return report(cudaErrorInvalidValue);
  }
  auto [offset, block] = *found;
  mark_granules(offset, block, false);
  size_t first_page = round_up(offset, PAGE), end_page = (offset + block.bytes) / PAGE * PAGE;
  if (first_page < end_page) {
    madvise(arena.start + first_page, end_page - first_page, MADV_DONTNEED);
  }
  used_bytes[block.device] -= block.bytes;
  blocks.erase(found);
  return cudaSuccess;
}

void emulator_set_bounds(cudaStream_t stream, void *data, size_t bytes, size_t usable_bytes) {
  Granule *first = &granules[((char *)data - arena.start) / GRANULE];
  enqueue(stream, [=] {
    for (size_t done = 0; done < bytes; done += GRANULE) {
      first[done / GRANULE].bytes_for_kernels = done < usable_bytes ? std::min(GRANULE, usable_bytes - done) : 0;
    }
  });
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  Guard guard(lock());
  *total_bytes = settings().capacity;
  *free_bytes = free_bytes_of(current_device());
  return driver_status();
}

cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned /*flags*/) {
  Guard guard(lock());
  *data = nullptr;
  if (driver_status() || bytes == 0) {
    return driver_status();
  }
  if (posix_memalign(data, GRANULE, bytes) != 0) {
    return report(cudaErrorMemoryAllocation);
  }
  pinned_blocks[(char *)memset(*data, POISON, bytes)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void **data, size_t bytes) { return cudaHostAlloc(data, bytes, cudaHostAllocDefault); }

cudaError_t cudaFreeHost(void *data) {
  finish_device(current_device());
  Guard guard(lock());
  if (data && !pinned_blocks.erase((char *)data)) {
    return report(cudaErrorInvalidValue);
  }
  free(data);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **device_data, void *host_data, unsigned /*flags*/) {
  Guard guard(lock());
  *device_data = host_data;
  return report(is_pinned(host_data, 1) ? cudaSuccess : cudaErrorInvalidValue);
}
