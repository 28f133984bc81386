// Runs the softmax loops on any real dtype.
#include "backend/softmax.h"

#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"
#include "kernels/cpu/nn/softmax.h"

static void forward(const Array *output, const Array *input, bool is_log) {
  const Array *result = upcast_output(output);
  softmax_forward(result, upcast_input(input), is_log);
  downcast_output(output, result);
}

static void backward(const Array *input_grad, const Array *grad, const Array *output, bool is_log) {
  const Array *result = upcast_output(input_grad);
  softmax_backward(result, upcast_input(grad), upcast_input(output), is_log);
  downcast_output(input_grad, result);
}

const SoftmaxKernels cpu_softmax = {.forward = forward, .backward = backward};
