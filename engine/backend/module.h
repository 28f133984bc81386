// How the engine and the CUDA module reach each other. Valid as C and as CUDA C++.
//
// The module exports one function, and takes no symbol from the executable: each side hands the other a table.
#ifndef DDP_BACKEND_MODULE_H
#define DDP_BACKEND_MODULE_H

#include "backend/backend.h"
#include "core/allocator.h"

// Raise the first number when a table changes in a way that its size does not show.
#define MODULE_VERSION \
  ((uint64_t)3 << 48 | (uint64_t)FORMULA_COUNT << 32 | sizeof(Backend) << 20 | sizeof(ModuleHost) << 10 | \
   sizeof(Module))

// The engine's functions of the same names.
typedef struct ModuleHost {
  void (*fail)(ddp_status status, const char *message); // It puts the subject first, and does not return.
  void (*fail_index)(const IndexCheck *check, int64_t position, int64_t value);
  void (*pool_defer)(void (*action)(void *context), void *context);
  size_t (*pool_mark)(void);
  void (*pool_drain)(size_t mark);
  void *(*pool_allocate)(size_t count, size_t size);
  void *(*allocator_scratch)(Device device, int64_t bytes);
  void (*allocator_add_device)(Device device, const MemorySource *source, int64_t capacity_bytes);
  void (*empty_cache)(void);
  const char *(*current_call_site)(void);
} ModuleHost;

// What the module has done so far, on all GPUs.
typedef struct ModuleStats {
  int64_t launches;   // Of our own kernels.
  int64_t host_waits; // Times that the host waited for a GPU.
  int64_t uploads, downloads;
  int64_t device_allocations;               // Misses of the caching allocator.
  int64_t slow_convolutions;                // Passes that cuDNN refused.
  int64_t slow_matmuls;                     // Products that cuBLASLt refused.
  int64_t compiled_kernels, cached_kernels; // Of fused programs: from NVRTC, and from the disk.
  int64_t interpreted_launches;             // Of fused programs that had no kernel yet.
} ModuleStats;

typedef struct Module {
  const Backend *backend;

  // Never fails. `reason` says why there are none, or why some are left out; else it is NULL.
  int (*count_devices)(const char **reason);

  // Makes a GPU the one that the back end's calls go to, and sets it up on first use.
  void (*select)(Device device);

  // Fails if a kernel on any GPU has met a bad index by now. Otherwise it waits for nothing.
  void (*poll_index_fault)(void);

  bool *allows_tf32;
  ModuleStats (*statistics)(void);
  const char *why_no_fusion; // NULL if the back end has it.
} Module;

// Returns NULL if the module was built for another version.
#define MODULE_ENTRY_NAME "ddp_cuda_module"
typedef const Module *ModuleEntry(uint64_t version, const ModuleHost *host);

#endif
