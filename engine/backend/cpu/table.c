#include "backend/cpu/table.h"

#include <string.h>

#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"
#include "backend/ctc.h"
#include "backend/grid_sample.h"
#include "backend/index_check.h"
#include "backend/interpolation.h"
#include "backend/optimizers.h"
#include "core/allocator.h"
#include "kernels/cpu/loss/ctc.h"
#include "kernels/cpu/nn/grid_sample.h"
#include "kernels/cpu/nn/interpolation.h"
#include "kernels/cpu/optim/optimizers.h"
#include "kernels/cpu/primitives.h"

static void copy_memory(void *to, const void *from, int64_t bytes) { memcpy(to, from, (size_t)bytes); }

static void synchronize(void) {}

static void sort(const Sort *request) {
  cpu_sort(request, allocator_scratch(DEVICE_CPU, cpu_sort_scratch_bytes(request)));
}

static void scatter(const Array *output, const Array *source, const Array *indices, int dim, ScatterMode mode) {
  int64_t bytes = mode == SCATTER_ADD ? cpu_scatter_add_scratch_bytes(output, source, indices, dim) : 0;
  cpu_scatter(output, source, indices, dim, mode, bytes > 0 ? allocator_scratch(DEVICE_CPU, bytes) : NULL);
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
    .join_rows = cpu_join_rows,
    .pad_rows = cpu_pad_rows,
    .reduce = cpu_reduce,
    .scan = cpu_scan,
    .sort = sort,
    .search = cpu_search,
    .check_indices = check_indices,
    .gather = cpu_gather,
    .scatter = scatter,
    .sum_bags = cpu_sum_bags,
    .arange = cpu_arange,
    .random = cpu_random,
    .matmul = &cpu_matmul_kernels,
    .linalg = &cpu_linalg,
    .convolution = &cpu_convolution,
    .pooling = &cpu_pooling,
    .batch_norm = &cpu_batch_norm,
    .cross_entropy = &cpu_cross_entropy,
    .softmax = &cpu_softmax,
    .norms = &cpu_norms,
    .interpolation = &interpolation,
    .grid_sample = &(const GridSampleKernels){grid_sample_forward, grid_sample_backward},
    .ctc = &(const CtcKernels){ctc_forward, ctc_backward},
    .attention = &cpu_attention,
    .recurrent = &cpu_recurrent,
    .fusion = &cpu_fusion,
    .optimizers = &optimizers,
};
