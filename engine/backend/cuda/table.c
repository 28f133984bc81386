// The module's one entry point, and the back-end table that it hands to the engine.
#include "backend/cuda/gpus.h"
#include "backend/optimizers.h"
#include "kernels/cuda/primitives.h"

static const OptimizerKernels optimizers = {
    .step = cuda_optimizer_step, .sum_squares = cuda_sum_squares, .scale = cuda_scale_gradients};

static const Backend backend = {
    .upload = cuda_upload,
    .download = cuda_download,
    .synchronize = cuda_synchronize,
    .map = cuda_map,
    .reduce = cuda_reduce,
    .cumsum = cuda_cumsum,
    .sort = cuda_sort,
    .check_indices = cuda_check_indices,
    .gather = cuda_gather,
    .scatter = cuda_scatter,
    .arange = cuda_arange,
    .random = cuda_random,
    .matmul = &cuda_matmul_kernels,
    .convolution = &cuda_convolution,
    .pooling = &cuda_pooling,
    .optimizers = &optimizers,
    .batch_norm = &cuda_batch_norm,
    .cross_entropy = &cuda_cross_entropy,
    .softmax = &cuda_softmax,
    .norms = &cuda_norms,
    .attention = &cuda_attention,
    .recurrent = &cuda_recurrent,
    .replicas = &cuda_replicas,
    .collectives = &cuda_collectives,
};

static ModuleStats statistics(void) {
  cuda_stats.launches = cuda_launch_count;
  return cuda_stats;
}

static const Module module = {
    .backend = &backend,
    .count_devices = cuda_count_devices,
    .select = cuda_select,
    .poll_index_fault = cuda_poll_index_fault,
    .allows_tf32 = &cuda_allows_tf32,
    .statistics = statistics,
};

__attribute__((visibility("default"))) const Module *ddp_cuda_module(uint64_t version, const ModuleHost *host) {
  if (version != MODULE_VERSION) {
    return NULL;
  }
  cuda_host = host;
  return &module;
}
