// Runs the softmax loops on any real dtype.
#include "backend/softmax.h"

#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"
#include "kernels/cpu/nn/softmax.h"

static void forward(const Array *output, const Array *input, bool is_log) {
  const Array *result = staged_output(output);
  softmax_values(result, staged_input(input), is_log);
  unstage(output, result);
}

static void backward(const Array *input_grad, const Array *grad, const Array *output, bool is_log) {
  const Array *result = staged_output(input_grad);
  softmax_gradient(result, staged_input(grad), staged_input(output), is_log);
  unstage(input_grad, result);
}

const SoftmaxKernels cpu_softmax = {.forward = forward, .backward = backward};
