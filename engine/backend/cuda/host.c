#include "backend/cuda/host.h"

const ModuleHost *cuda_host;
ModuleStats cuda_stats;
Gpu cuda_gpus[MAX_GPUS];

static void fail_in_engine(const char *message) { cuda_host->fail(DDP_ERROR, message); }

// The engine's cache may hold what a library lacks, and the caller tries once more.
static void fail_out_of_memory(const char *message) {
  cuda_host->empty_cache();
  cuda_host->fail(DDP_OUT_OF_MEMORY, message);
}

static void *scratch(int gpu, int64_t bytes) { return cuda_host->allocator_scratch(gpu, bytes); }

void cuda_set_host(const ModuleHost *host) {
  cuda_host = host;
  cuda_callbacks = (CudaCallbacks){fail_in_engine, fail_out_of_memory, scratch};
}
