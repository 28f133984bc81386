#include "backend/cpu/table.h"

#include <string.h>

#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"
#include "backend/index_check.h"
#include "backend/interpolation.h"
#include "backend/optimizers.h"
#include "core/allocator.h"
#include "kernels/cpu/nn/interpolation.h"
#include "kernels/cpu/optim/optimizers.h"
#include "kernels/cpu/primitives.h"

static void copy_memory(void *to, const void *from, int64_t bytes) { memcpy(to, from, (size_t)bytes); }

static void synchronize(void) {}

static void sort(const Array *values, const Array *positions, const Array *input, int dim, bool descending) {
  void *scratch = allocator_scratch(DEVICE_CPU, cpu_sort_scratch_bytes(positions, input, dim));
  cpu_sort(values, positions, input, dim, descending, scratch);
}

static void scatter(const Array *output, const Array *source, const Array *indices, int dim, bool accumulate) {
  int64_t bytes = accumulate ? cpu_scatter_add_scratch_bytes(output, source, indices, dim) : 0;
  cpu_scatter(output, source, indices, dim, accumulate, bytes > 0 ? allocator_scratch(DEVICE_CPU, bytes) : NULL);
}

static void interpolation_backward(const Array *input, const Array *output, const Array *indices,
                                   const Array *weights) {
  DType dtype = dtype_for_sums(input->dtype, array_numel(indices) / input->shape[1]);
  const Array *sums = upcast_output_to(input, dtype);
  interpolate_backward(sums, upcast_input_to(output, dtype), indices, upcast_input_to(weights, dtype));
  downcast_output(input, sums);
}

static void check_indices(const Array *indices, const IndexCheck *check) {
  int64_t value = 0;
  int64_t position = cpu_find_bad_index(indices, check->range, &value);
  if (position >= 0) {
    backend_fail_index(check, position, value);
  }
}

static const InterpolationKernels interpolation = {.forward = interpolate_forward, .backward = interpolation_backward};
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
    .scatter = scatter,
    .arange = cpu_arange,
    .random = cpu_random,
    .matmul = &cpu_matmul_kernels,
    .convolution = &cpu_convolution,
    .pooling = &cpu_pooling,
    .batch_norm = &cpu_batch_norm,
    .cross_entropy = &cpu_cross_entropy,
    .softmax = &cpu_softmax,
    .norms = &cpu_norms,
    .interpolation = &interpolation,
    .attention = &cpu_attention,
    .recurrent = &cpu_recurrent,
    .fusion = &cpu_fusion,
    .optimizers = &optimizers,
};
