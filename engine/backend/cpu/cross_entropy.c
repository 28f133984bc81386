// Runs the label-loss loops on any real dtype.
#include "backend/cpu/layers.h"
#include "backend/cpu/staging.h"
#include "kernels/cpu/label_loss.h"

static void forward(const Array *losses, const LabelLoss *loss) {
  LabelLoss staged = *loss;
  staged.scores = staged_input(loss->scores);
  label_losses(losses, &staged);
}

static void backward(const Array *scores_grad, const Array *grad, const LabelLoss *loss) {
  LabelLoss staged = *loss;
  staged.scores = staged_input(loss->scores);
  const Array *result = staged_output(scores_grad);
  label_loss_gradient(result, grad, &staged);
  unstage(scores_grad, result);
}

const CrossEntropyKernels cpu_cross_entropy = {.forward = forward, .backward = backward};
