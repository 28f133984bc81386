// What ddp.cuda asks of the GPUs as a whole.
#include "backend/module.h"
#include "dispatch/kernel_calls.h"

static Tensor *gpu_count_command(Call *call) {
  add_result(call, value_from_integer(backend_gpu_count()));
  return NULL;
}

COMMAND(gpu_count, "", "How many GPUs can be used.", gpu_count_command);

static Tensor *why_no_more_gpus_command(Call *call) {
  if (backend_why_no_more_gpus()) {
    add_result(call, value_from_text(backend_why_no_more_gpus()));
  }
  return NULL;
}

COMMAND(why_no_more_gpus, "", "Why only some of the GPUs can be used, if that is so.", why_no_more_gpus_command);

static Tensor *why_no_gpu_fusion_command(Call *call) {
  if (backend_module() && backend_module()->why_no_fusion) {
    add_result(call, value_from_text(backend_module()->why_no_fusion));
  }
  return NULL;
}

COMMAND(why_no_gpu_fusion, "", "Why operators run one by one on the GPUs, if that is so.", why_no_gpu_fusion_command);

static Tensor *synchronize_command(Call *call) {
  if (is_given(call->args[0])) {
    backend_for(call->device)->synchronize();
  } else {
    backend_synchronize_gpus();
  }
  return NULL;
}

COMMAND(synchronize, "Device? device", "Waits for a device, or for every GPU in use.", synchronize_command);

static Tensor *allow_tf32_command(Call *call) {
  const Module *module = backend_module();
  add_result(call, value_from_boolean(module && *module->allows_tf32));
  if (module && is_given(call->args[0])) {
    *module->allows_tf32 = call->args[0].integer;
  }
  return NULL;
}

COMMAND(allow_tf32, "Bool? allowed", "Sets whether products may use TF32, and returns the previous setting.",
        allow_tf32_command);

static Tensor *gpu_statistic_command(Call *call) {
  ModuleStats stats = backend_module() ? backend_module()->statistics() : (ModuleStats){0};
  const int64_t counters[] = {
      stats.launches,           stats.host_waits,          stats.uploads,      stats.downloads,
      stats.device_allocations, stats.slow_convolutions,   stats.slow_matmuls, stats.compiled_kernels,
      stats.cached_kernels,     stats.interpreted_launches};
  int64_t position = call->args[0].integer;
  REQUIRE(position >= 1 && position <= (int64_t)(sizeof counters / sizeof *counters), "there is no counter %lld",
          (long long)position);
  add_result(call, value_from_integer(counters[position - 1]));
  return NULL;
}

COMMAND(gpu_statistic, "Int position", "One of the CUDA module's counters, in the order of ModuleStats.",
        gpu_statistic_command);
