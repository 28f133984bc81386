#include "backend/devices.h"

#include "backend/cpu/onednn/onednn.h"
#include "backend/cpu/table.h"
#include "backend/loader.h"
#include "backend/meta.h"
#include "core/object.h"
#include "kernels/cpu/parallel.h"

static struct {
  bool was_sought;
  const Module *module;
  int count;
  const char *why_no_more;
  bool is_in_use[MAX_GPUS];
} gpus;

static void fail_for_module(ddp_status status, const char *message) {
  fail_with(status, "%s%s%s", modes.subject ? modes.subject : "", modes.subject ? ": " : "", message);
}

static const ModuleHost host = {
    .fail = fail_for_module,
    .fail_index = backend_fail_index,
    .pool_defer = pool_defer,
    .pool_mark = pool_mark,
    .pool_drain = pool_drain,
    .pool_allocate = pool_allocate,
    .allocator_scratch = allocator_scratch,
    .allocator_add_device = allocator_add_device,
    .empty_cache = allocator_empty_cache,
    .current_call_site = current_call_site,
};

const Module *backend_module(void) {
  if (!gpus.was_sought) {
    gpus.was_sought = true;
    gpus.module = module_load(&host, &gpus.why_no_more);
    gpus.count = gpus.module ? gpus.module->count_devices(&gpus.why_no_more) : 0;
  }
  return gpus.count > 0 ? gpus.module : NULL;
}

int backend_gpu_count(void) { return backend_module() ? gpus.count : 0; }

const char *backend_why_no_gpu(void) { return backend_module() ? NULL : gpus.why_no_more; }

const char *backend_why_no_more_gpus(void) { return backend_module() ? gpus.why_no_more : NULL; }

const Backend *backend_for(Device device) {
  if (device == DEVICE_CPU) {
    return &cpu_backend;
  }
  if (device == DEVICE_META) {
    return &meta_backend;
  }
  const Module *module = backend_module();
  REQUIRE(device < gpus.count || !gpus.why_no_more, "%s is not available, because %s, or use \"cpu\"",
          device_name(device), gpus.why_no_more);
  REQUIRE(device < gpus.count,
          "%s is not available, because this process sees only %d GPU%s, counted from 0; use dist.device(), or check "
          "CUDA_VISIBLE_DEVICES",
          device_name(device), gpus.count, gpus.count == 1 ? "" : "s");
  module->select(device);
  gpus.is_in_use[device] = true;
  return module->backend;
}

bool backend_synchronize_gpus(void) {
  bool has_any = false;
  for (Device device = 0; device < gpus.count; device++) {
    if (gpus.is_in_use[device]) {
      backend_for(device)->synchronize();
      has_any = true;
    }
  }
  return has_any;
}

void backend_poll_index_fault(void) {
  if (gpus.module) {
    gpus.module->poll_index_fault();
  }
}

const char *backend_onednn_version(void) { return onednn_version(); }

int backend_cpu_threads(void) { return parallel_threads(); }

void backend_set_cpu_threads(int count) { parallel_set_threads(count); }
