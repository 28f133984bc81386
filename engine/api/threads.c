// The number of threads that CPU kernels use.
#include "backend/devices.h"
#include "core/error.h"

// OpenMP ends the process if it cannot start a thread, so an absurd count is refused here.
enum { MAX_THREADS = 1024 };

ddp_status ddp_set_num_threads(int count) {
  GUARD_BEGIN;
  if (count < 1 || count > MAX_THREADS) {
    fail_with(DDP_ERROR, "set_num_threads: the count must be from 1 to %d, not %d", MAX_THREADS, count);
  }
  backend_set_cpu_threads(count);
  GUARD_END;
}

int ddp_get_num_threads(void) { return backend_cpu_threads(); }
