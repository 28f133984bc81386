// Checks every load and store of a kernel.
//
// Kernels are compiled as for ThreadSanitizer and the alignment sanitizer, but the functions that the compiler then
// calls are the ones here. Device memory must lie in a block of the kernel's GPU. Shared memory is poisoned when a
// block first touches it, and each word remembers who used it last: a read and a write by two threads need a barrier
// between them.
#include <algorithm>
#include <link.h>
#include <sys/mman.h>

#include "cuda_runtime.h"
#include "runtime/parts.h"

namespace emulator {

static constexpr size_t WORD = 4, DYNAMIC_MARGIN = 64 << 10;

struct Use {
  uint64_t time : 48, thread : 12, bytes : 4; // `bytes` has a bit for each byte of the word.
};

// Two readers are enough: a writer can be only one of them.
struct History {
  uint64_t block_time;
  Use write, reads[2];
};

enum class Access { READ, WRITE, ATOMIC };

static __thread char anchor;
static size_t anchor_offset;
static Span image, static_shared, dynamic_area, dynamic;
static History *static_histories, *dynamic_histories;
static size_t static_bytes_touched, static_bytes_allowed;

// The time goes up at each barrier. What happened before a barrier is ordered before what follows it.
static uint64_t now, block_time, barrier_time, warp_barrier_times[MAX_BLOCK_THREADS / WARP];

static int find_own_segments(dl_phdr_info *file, size_t /*size*/, void * /*unused*/) {
  Span loaded = {(char *)file->dlpi_addr, 0}, locals; // NOLINT(performance-no-int-to-ptr)
  for (int i = 0; i < file->dlpi_phnum; i++) {
    const auto &segment = file->dlpi_phdr[i];
    if (segment.p_type == PT_LOAD) {
      loaded.bytes = std::max<size_t>(loaded.bytes, segment.p_vaddr + segment.p_memsz);
    } else if (segment.p_type == PT_TLS) {
      locals = {(char *)file->dlpi_tls_data, segment.p_memsz};
    }
  }
  if (!loaded.holds(&image)) {
    return 0;
  }
  image = loaded;
  static_shared = locals;
  return 1;
}

static History *reserve_histories(size_t bytes) {
  return (History *)reserve((bytes / WORD + 1) * sizeof(History), PROT_READ | PROT_WRITE).start;
}

void begin_kernel(size_t dynamic_bytes, size_t allowed_bytes) {
  *(volatile char *)&anchor = 0; // A thread gets its variables when it first uses one.
  if (!dynamic_area.start) {
    dl_iterate_phdr(find_own_segments, nullptr);
    anchor_offset = &anchor - static_shared.start;
    static_histories = reserve_histories(static_shared.bytes);
    dynamic_area = reserve(MAX_SHARED_BYTES + 2 * DYNAMIC_MARGIN, PROT_READ | PROT_WRITE);
    dynamic_histories = reserve_histories(MAX_SHARED_BYTES);
  }
  static_shared.start = &anchor - anchor_offset;
  dynamic = {dynamic_area.start + DYNAMIC_MARGIN + 16, dynamic_bytes}; // No better aligned than is promised.
  static_bytes_allowed = allowed_bytes - dynamic_bytes;
}

void begin_block() {
  block_time = barrier_time = ++now;
  static_bytes_touched = 0;
}

void note_barrier() { barrier_time = ++now; }
void note_warp_barrier(int warp) { warp_barrier_times[warp] = ++now; }
void *dynamic_shared() { return dynamic.start; }

static bool is_concurrent(Use use) {
  return use.time >= barrier_time && (int)use.thread != running_thread &&
         ((int)use.thread / WARP != running_thread / WARP || use.time >= warp_barrier_times[running_thread / WARP]);
}

static void check_order(Use earlier, unsigned bytes, const char *verb, const char *earlier_verb, const void *code) {
  if ((earlier.bytes & bytes) && is_concurrent(earlier)) {
    kernel_fault(code, "%s shared memory that thread %d %s, with no barrier between them", verb, (int)earlier.thread,
                 earlier_verb);
  }
}

// Two writes are let through: threads may rightly set one flag, and if their values differ, so do the two orders.
static void use_word(History &history, unsigned bytes, Access access, const void *code) {
  Use use = {now, (unsigned)running_thread, bytes};
  if (access != Access::WRITE) {
    check_order(history.write, bytes, "reads", "wrote", code);
  }
  if (access != Access::READ) {
    check_order(history.reads[0], bytes, "writes", "read", code);
    check_order(history.reads[1], bytes, "writes", "read", code);
  }
  if (access == Access::WRITE) {
    history.write = use;
  } else if (access == Access::READ) {
    history.reads[is_concurrent(history.reads[0])] = use;
  }
}

static void use_shared(Span span, History *histories, const char *address, size_t bytes, Access access,
                       const void *code) {
  size_t first = address - span.start, end = first + bytes;
  for (size_t start = first / WORD * WORD; start < end; start += WORD) {
    History &history = histories[start / WORD];
    if (history.block_time != block_time) {
      history = {block_time, {}, {}};
      memset(span.start + start, POISON, WORD);
      if (histories == static_histories && (static_bytes_touched += WORD) > static_bytes_allowed) {
        kernel_fault(code, "uses more shared memory, static and dynamic together, than a block may have");
      }
    }
    unsigned from_first = start < first ? 0xfU << (first - start) : 0xfU;
    unsigned to_end = start + WORD > end ? 0xfU >> (start + WORD - end) : 0xfU;
    use_word(history, from_first & to_end, access, code);
  }
}

static void check_in_kernel(const char *address, size_t bytes, Access access, const void *code) {
  const char *refusal = nullptr;
  if (static_shared.holds(address)) {
    use_shared(static_shared, static_histories, address, bytes, access, code);
  } else if (dynamic.holds(address) && dynamic.holds(address + bytes - 1)) {
    use_shared(dynamic, dynamic_histories, address, bytes, access, code);
  } else if (dynamic_area.holds(address)) {
    refusal = "more dynamic shared memory than the launch asked for";
  } else if (!image.holds(address)) {
    refusal = refusal_of_access(running_device, address, bytes, true);
  }
  if (refusal) {
    kernel_fault(code, "%s %s (%zu bytes at %p)", access == Access::READ ? "reads" : "writes", refusal, bytes, address);
  }
}

// Host code in a kernel's file comes here too, perhaps while another thread runs a kernel. Its stack tells it apart.
static inline void check(const void *address, size_t bytes, Access access, const void *code) {
  char on_stack = 0;
  if (!stacks.holds(address) && stacks.holds(&on_stack) && bytes > 0) {
    check_in_kernel((const char *)address, bytes, access, code);
  }
}

void check_atomic(void *address, size_t bytes) { check(address, bytes, Access::ATOMIC, __builtin_return_address(0)); }

} // namespace emulator

using namespace emulator;

#define DEFINE_CHECK(name, bytes, access) \
  void __tsan_##name(void *address) { check(address, bytes, Access::access, __builtin_return_address(0)); }
#define DEFINE_CHECKS(bytes) \
  DEFINE_CHECK(read##bytes, bytes, READ) \
  DEFINE_CHECK(write##bytes, bytes, WRITE) \
  DEFINE_CHECK(unaligned_read##bytes, bytes, READ) \
  DEFINE_CHECK(unaligned_write##bytes, bytes, WRITE)

struct AlignmentCheck {
  const char *file;
  uint32_t line, column;
  const void *type;
  unsigned char log_alignment;
};

extern "C" {
DEFINE_CHECKS(1)
DEFINE_CHECKS(2)
DEFINE_CHECKS(4)
DEFINE_CHECKS(8)
DEFINE_CHECKS(16)

void __tsan_read_range(void *address, size_t bytes) {
  check(address, bytes, Access::READ, __builtin_return_address(0));
}

void __tsan_write_range(void *address, size_t bytes) {
  check(address, bytes, Access::WRITE, __builtin_return_address(0));
}

void __tsan_init() {}
void __tsan_func_entry(void * /*caller*/) {}
void __tsan_func_exit(void * /*unused*/) {}

void __ubsan_handle_type_mismatch_v1(const AlignmentCheck *site, void *address) {
  char on_stack = 0;
  if (stacks.holds(&on_stack)) {
    kernel_fault(__builtin_return_address(0), "uses the misaligned address %p, which must be a multiple of %d", address,
                 1 << site->log_alignment);
  }
}
}
