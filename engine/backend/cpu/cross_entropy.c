// Runs the cross-entropy loops on any real dtype.
#include "kernels/cpu/loss/cross_entropy.h"
#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"

static void forward(const Array *losses, const CrossEntropy *loss) {
  CrossEntropy wide = *loss;
  wide.scores = upcast_input(loss->scores);
  cross_entropy_forward(losses, &wide);
}

static void backward(const Array *scores_grad, const Array *grad, const CrossEntropy *loss) {
  CrossEntropy wide = *loss;
  wide.scores = upcast_input(loss->scores);
  const Array *result = upcast_output(scores_grad);
  cross_entropy_backward(result, grad, &wide);
  downcast_output(scores_grad, result);
}

const CrossEntropyKernels cpu_cross_entropy = {.forward = forward, .backward = backward};
