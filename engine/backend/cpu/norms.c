// Runs the row-norm loops on any real dtype.
#include "backend/norms.h"

#include "backend/cpu/layers.h"
#include "backend/cpu/staging.h"
#include "core/allocator.h"
#include "kernels/cpu/row_norm.h"

static void forward(const Array *output, const RowNorm *norm) {
  RowNorm staged = *norm;
  staged.input = staged_input(norm->input);
  const Array *result = staged_output(output);
  row_norm_forward(result, &staged);
  unstage(output, result);
}

static void backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm) {
  RowNorm staged = *norm;
  staged.input = staged_input(norm->input);
  RowNormGradients results = {staged_output(gradients->input), gradients->weight, gradients->bias};
  row_norm_backward(&results, staged_input(grad), &staged,
                    allocator_scratch(DEVICE_CPU, row_norm_scratch_bytes(staged.input)));
  unstage(gradients->input, results.input);
}

const NormKernels cpu_norms = {.forward = forward, .backward = backward};
