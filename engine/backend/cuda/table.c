// The module's one entry point, and the back-end table that it hands to the engine.
#include "backend/batch_norm.h"
#include "backend/cross_entropy.h"
#include "backend/cuda/families.h"
#include "backend/cuda/fusion/programs.h"
#include "backend/cuda/gpus.h"
#include "backend/cuda/index_errors.h"
#include "backend/cuda/transfers.h"
#include "backend/norms.h"
#include "backend/optimizers.h"
#include "backend/pooling.h"
#include "backend/replicas.h"
#include "backend/softmax.h"
#include "kernels/cuda/distributed/replicas.h"
#include "kernels/cuda/loss/cross_entropy.h"
#include "kernels/cuda/nn/batch_norm.h"
#include "kernels/cuda/nn/pooling.h"
#include "kernels/cuda/nn/row_norm.h"
#include "kernels/cuda/nn/softmax.h"
#include "kernels/cuda/primitives.h"

static const OptimizerKernels optimizers = {
    .step = cuda_optimizer_step, .sum_squares = cuda_sum_squares, .scale = cuda_scale_gradients};
static const BatchNormKernels batch_norm = {.moments = cuda_batch_norm_moments,
                                            .normalize = cuda_batch_norm_normalize,
                                            .parameter_gradients = cuda_batch_norm_parameter_gradients,
                                            .input_gradient = cuda_batch_norm_input_gradient};
static const PoolingKernels pooling = {.max = cuda_pool_max,
                                       .max_gather = cuda_pool_max_gather,
                                       .max_backward = cuda_pool_max_backward,
                                       .average = cuda_pool_average,
                                       .average_backward = cuda_pool_average_backward};
static const SoftmaxKernels softmax = {.forward = cuda_softmax_forward, .backward = cuda_softmax_backward};
static const NormKernels norms = {.forward = cuda_row_norm_forward, .backward = cuda_row_norm_backward};
static const CrossEntropyKernels cross_entropy = {.forward = cuda_cross_entropy_forward,
                                                  .backward = cuda_cross_entropy_backward};
static const ReplicaKernels replicas = {.copy = cuda_replicas_copy,
                                        .new_reader = cuda_replicas_new_reader,
                                        .free_reader = cuda_replicas_free_reader,
                                        .start_digest = cuda_replicas_start_digest,
                                        .read_digest = cuda_replicas_read_digest};

static Backend backend = {
    .upload = cuda_upload,
    .download = cuda_download,
    .synchronize = cuda_synchronize,
    .map = cuda_map,
    .reduce = cuda_reduce,
    .scan = cuda_scan,
    .sort = cuda_sort,
    .search = cuda_search,
    .check_indices = cuda_check_indices,
    .gather = cuda_gather,
    .scatter = cuda_scatter,
    .arange = cuda_arange,
    .random = cuda_random,
    .matmul = &cuda_matmul_kernels,
    .linalg = &cuda_linalg,
    .convolution = &cuda_convolution,
    .pooling = &pooling,
    .optimizers = &optimizers,
    .batch_norm = &batch_norm,
    .cross_entropy = &cross_entropy,
    .softmax = &softmax,
    .norms = &norms,
    .attention = &cuda_attention,
    .recurrent = &cuda_recurrent,
    .replicas = &replicas,
    .collectives = &cuda_collectives,
};

static ModuleStats statistics(void) {
  cuda_stats.launches = cuda_launch_count;
  cuda_stats.host_waits = cuda_host_waits;
  return cuda_stats;
}

static Module module = {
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
  cuda_set_host(host);
  backend.fusion = cuda_fusion_kernels(&module.why_no_fusion);
  return &module;
}
