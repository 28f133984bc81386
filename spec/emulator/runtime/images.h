// A kernel that is compiled at run time is a shared library. The emulator exports none of its own symbols, so it hands
// the library a table.
#ifndef DDP_EMULATOR_RUNTIME_IMAGES_H
#define DDP_EMULATOR_RUNTIME_IMAGES_H

#include "cuda_runtime.h"

namespace emulator {

// The library's bytes follow.
struct ImageHeader {
  static constexpr uint64_t MAGIC = 0x6567616d69706464;
  uint64_t magic, bytes;
  int architecture, is_ptx;
};

struct Imports {
  const uint3 *thread_index, *block_index;
  const dim3 *block_size, *grid_size;
  decltype(&emulator::dynamic_shared) dynamic_shared;
  decltype(&emulator::barrier) barrier;
  decltype(&emulator::meet_warp) meet_warp;
  decltype(&emulator::check_atomic) check_atomic;
  void (*read_range)(void *address, size_t bytes);
  void (*write_range)(void *address, size_t bytes);
  void (*misaligned)(const void *site, void *address);
};

// The library has one of these for each kernel, named "describe_" and the kernel's name.
using Describer = Kernel(const Imports &imports);

} // namespace emulator

#endif
