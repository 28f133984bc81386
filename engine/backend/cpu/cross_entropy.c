// Runs the label-loss loops on any real dtype.
#include "kernels/cpu/loss/cross_entropy.h"
#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"

static void forward(const Array *losses, const CrossEntropy *loss) {
  CrossEntropy staged = *loss;
  staged.scores = staged_input(loss->scores);
  label_losses(losses, &staged);
}

static void backward(const Array *scores_grad, const Array *grad, const CrossEntropy *loss) {
  CrossEntropy staged = *loss;
  staged.scores = staged_input(loss->scores);
  const Array *result = staged_output(scores_grad);
  label_loss_gradient(result, grad, &staged);
  unstage(scores_grad, result);
}

const CrossEntropyKernels cpu_cross_entropy = {.forward = forward, .backward = backward};
