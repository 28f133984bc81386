// What the stand-in for NVRTC puts before a source: CUDA C++, with each call into the emulator sent through its table.
#ifndef DDP_EMULATOR_RUNTIME_IMAGE_PRELUDE_H
#define DDP_EMULATOR_RUNTIME_IMAGE_PRELUDE_H

#define EMULATOR_SCHEDULER
#include "runtime/images.h"

#define UNCHECKED __attribute__((no_sanitize("thread", "alignment"), noinline))

namespace emulator {

static Imports imports;

UNCHECKED static const uint3 &thread_index() { return *imports.thread_index; }
UNCHECKED static const uint3 &block_index() { return *imports.block_index; }
UNCHECKED static const dim3 &block_size() { return *imports.block_size; }
UNCHECKED static const dim3 &grid_size() { return *imports.grid_size; }

UNCHECKED void *dynamic_shared() { return imports.dynamic_shared(); }
UNCHECKED int barrier(bool predicate, int line) { return imports.barrier(predicate, line); }
UNCHECKED void check_atomic(void *address, size_t bytes) { imports.check_atomic(address, bytes); }
UNCHECKED uint64_t meet_warp(WarpCall call, unsigned mask, uint64_t value, int operand, int width) {
  return imports.meet_warp(call, mask, value, operand, width);
}

template <typename... Parameters> UNCHECKED Kernel describe(void (*function)(Parameters...), const Imports &given) {
  static const size_t sizes[] = {sizeof(Parameters)..., 0}, alignments[] = {alignof(Parameters)..., 0};
  imports = given;
  auto call = Caller<std::index_sequence_for<Parameters...>, Parameters...>::call;
  return {(void (*)())function, call, sizes, alignments, sizeof...(Parameters)};
}

} // namespace emulator

#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define blockDim emulator::block_size()
#define gridDim emulator::grid_size()

#define DESCRIBE_KERNEL(name) \
  extern "C" __attribute__((visibility("default"))) \
  UNCHECKED emulator::Kernel describe_##name(const emulator::Imports &imports) { \
    return emulator::describe(name, imports); \
  }

#define FORWARD_CHECKS(bytes) \
  UNCHECKED void __tsan_read##bytes(void *address) { emulator::imports.read_range(address, bytes); } \
  UNCHECKED void __tsan_write##bytes(void *address) { emulator::imports.write_range(address, bytes); }

extern "C" {
FORWARD_CHECKS(1)
FORWARD_CHECKS(2)
FORWARD_CHECKS(4)
FORWARD_CHECKS(8)
FORWARD_CHECKS(16)
UNCHECKED void __tsan_read_range(void *address, size_t bytes) { emulator::imports.read_range(address, bytes); }
UNCHECKED void __tsan_write_range(void *address, size_t bytes) { emulator::imports.write_range(address, bytes); }
UNCHECKED void __tsan_init() {}
UNCHECKED void __tsan_func_entry(void * /*caller*/) {}
UNCHECKED void __tsan_func_exit(void * /*unused*/) {}
UNCHECKED void __ubsan_handle_type_mismatch_v1(void *site, void *address) {
  emulator::imports.misaligned(site, address);
}
}

#endif
