// What ddp.cuda asks of the GPUs as a whole.
#include "backend/module.h"
#include "dispatch/kernel_calls.h"

static Tensor *gpu_count_forward(Call *call) {
  add_result(call, value_from_integer(backend_gpu_count()));
  return NULL;
}

OPERATOR(gpu_count, INTERNAL, "", "How many GPUs can be used.", .forward = gpu_count_forward);

static Tensor *synchronize_forward(Call *call) {
  if (is_given(call->args[0])) {
    backend_for(call->device)->synchronize();
  } else {
    backend_synchronize_gpus();
  }
  return NULL;
}

OPERATOR(synchronize, INTERNAL, "Device? device", "Waits for a device, or for every GPU in use.",
         .forward = synchronize_forward);

static Tensor *allow_tf32_forward(Call *call) {
  const Module *module = backend_module();
  add_result(call, value_from_boolean(module && *module->allows_tf32));
  if (module && is_given(call->args[0])) {
    *module->allows_tf32 = call->args[0].integer;
  }
  return NULL;
}

OPERATOR(allow_tf32, INTERNAL, "Bool? allowed", "Sets whether products may use TF32, and returns the previous setting.",
         .forward = allow_tf32_forward);

static Tensor *gpu_statistics_forward(Call *call) {
  ModuleStats stats = backend_module() ? backend_module()->statistics() : (ModuleStats){0};
  add_result(call, value_from_integer(stats.launches));
  add_result(call, value_from_integer(stats.host_waits));
  add_result(call, value_from_integer(stats.uploads));
  add_result(call, value_from_integer(stats.downloads));
  add_result(call, value_from_integer(stats.device_allocations));
  add_result(call, value_from_integer(stats.slow_convolutions));
  return NULL;
}

OPERATOR(gpu_statistics, INTERNAL, "", "The CUDA module's counters.", .forward = gpu_statistics_forward);
