#include "backend/cpu/table.h"

#include <string.h>

#include "backend/cpu/layers.h"
#include "backend/devices.h"
#include "backend/interpolation.h"
#include "backend/optimizers.h"
#include "core/allocator.h"
#include "kernels/cpu/blends.h"
#include "kernels/cpu/optimizers.h"
#include "kernels/cpu/primitives.h"

static void copy_memory(void *to, const void *from, int64_t bytes) { memcpy(to, from, (size_t)bytes); }

static void synchronize(void) {}

static void sort(const Array *values, const Array *positions, const Array *input, int dim, bool descending) {
  void *scratch = allocator_scratch(DEVICE_CPU, cpu_sort_scratch_bytes(input, dim));
  cpu_sort(values, positions, input, dim, descending, scratch);
}

static void check_indices(const Array *indices, const IndexCheck *check) {
  int64_t value = 0;
  int64_t position = cpu_find_bad_index(indices, check->range, &value);
  if (position >= 0) {
    backend_fail_index(check, position, value);
  }
}

static const BlendKernels blends = {.blend = blend_lines, .spread = spread_lines};
static const OptimizerKernels optimizers = {.step = cpu_optimizer_step};

const Backend cpu_backend = {
    .upload = copy_memory,
    .download = copy_memory,
    .synchronize = synchronize,
    .map = cpu_map,
    .reduce = cpu_reduce,
    .cumsum = cpu_cumsum,
    .sort = sort,
    .sort_first = sort,
    .check_indices = check_indices,
    .gather = cpu_gather,
    .scatter = cpu_scatter,
    .arange = cpu_arange,
    .random = cpu_random,
    .products = &cpu_products,
    .convolution = &cpu_convolution,
    .pooling = &cpu_pooling,
    .batch_norm = &cpu_batch_norm,
    .cross_entropy = &cpu_cross_entropy,
    .softmax = &cpu_softmax,
    .norms = &cpu_norms,
    .blends = &blends,
    .attention = &cpu_attention,
    .recurrent = &cpu_recurrent,
    .optimizers = &optimizers,
};
