// What ddp.cuda asks of the GPUs as a whole.
#include "backend/module.h"
#include "dispatch/kernel_calls.h"

static Tensor *gpu_count_command(Call *call) {
  add_result(call, value_from_integer(backend_gpu_count()));
  return NULL;
}

COMMAND(gpu_count, "", "How many GPUs can be used.", gpu_count_command);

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

static Tensor *gpu_statistics_command(Call *call) {
  ModuleStats stats = backend_module() ? backend_module()->statistics() : (ModuleStats){0};
  add_result(call, value_from_integer(stats.launches));
  add_result(call, value_from_integer(stats.host_waits));
  add_result(call, value_from_integer(stats.uploads));
  add_result(call, value_from_integer(stats.downloads));
  add_result(call, value_from_integer(stats.device_allocations));
  add_result(call, value_from_integer(stats.slow_convolutions));
  return NULL;
}

COMMAND(gpu_statistics, "", "The CUDA module's counters.", gpu_statistics_command);
