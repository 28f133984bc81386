// Runs the row-norm loops on any real dtype.
#include "backend/norms.h"

#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"
#include "core/allocator.h"
#include "core/object.h"
#include "kernels/cpu/nn/group_norm.h"
#include "kernels/cpu/nn/row_norm.h"

static bool has_channels_last(const Array *input) { return input->stride[3] > 1; }

static RowNorm upcast_slice(const RowNorm *norm, const BatchSlice *slice) {
  RowNorm wide = *norm;
  wide.input = upcast_input(slice_of(norm->input, slice));
  wide.statistics = slice_of(norm->statistics, slice);
  return wide;
}

static void forward(const Array *output, const RowNorm *norm) {
  for (BatchSlice slice = first_slice(output); slice.count > 0; next_slice(&slice)) {
    RowNorm wide = upcast_slice(norm, &slice);
    const Array *part = slice_of(output, &slice), *result = upcast_output(part);
    if (has_channels_last(result)) {
      group_norm_forward(result, &wide, allocator_scratch(DEVICE_CPU, group_norm_scratch_bytes(result)));
    } else {
      row_norm_forward(result, &wide);
    }
    downcast_output(part, result);
  }
}

// The first slice writes a parameter's gradient, and each later one a share that is then added.
static const Array *share_of(const Array *sum, const BatchSlice *slice) {
  if (!sum || slice->first == 0) {
    return sum;
  }
  Array *share = pool_allocate(1, sizeof *share);
  *share = *sum;
  share->data = allocator_scratch(DEVICE_CPU, array_numel(sum) * (int64_t)sizeof(float));
  return share;
}

static void add_share(const Array *sum, const Array *share) {
  int64_t count = share == sum ? 0 : array_numel(sum);
  for (int64_t i = 0; i < count; i++) {
    ((float *)sum->data)[i] += ((const float *)share->data)[i];
  }
}

static void backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm) {
  for (BatchSlice slice = first_slice(grad); slice.count > 0; next_slice(&slice)) {
    RowNorm wide = upcast_slice(norm, &slice);
    const Array *part = slice_of(gradients->input, &slice);
    RowNormGradients results = {upcast_output(part), share_of(gradients->weight, &slice),
                                share_of(gradients->bias, &slice)};
    bool by_pixels = has_channels_last(grad);
    int64_t bytes = (by_pixels ? group_norm_scratch_bytes : row_norm_scratch_bytes)(wide.input);
    (by_pixels ? group_norm_backward : row_norm_backward)(&results, upcast_input(slice_of(grad, &slice)), &wide,
                                                          allocator_scratch(DEVICE_CPU, bytes));
    downcast_output(part, results.input);
    add_share(gradients->weight, results.weight);
    add_share(gradients->bias, results.bias);
  }
}

const NormKernels cpu_norms = {.forward = forward, .backward = backward, .takes_channels_last = true};
