// Runs the attention loops on any real dtype.
#include "backend/attention.h"

#include "backend/cpu/layers.h"
#include "backend/cpu/staging.h"
#include "core/allocator.h"
#include "kernels/cpu/attention.h"

static Attention with_staged_inputs(const Attention *attention) {
  Attention staged = *attention;
  staged.query = staged_input(attention->query);
  staged.key = staged_input(attention->key);
  staged.value = staged_input(attention->value);
  return staged;
}

static void forward(const Attention *attention) {
  Attention staged = with_staged_inputs(attention);
  staged.output = staged_output(attention->output);
  attention_forward(&staged, allocator_scratch(DEVICE_CPU, attention_scratch_bytes(&staged)));
  unstage(attention->output, staged.output);
}

static void backward(const AttentionGradients *gradients, const Attention *attention) {
  Attention staged = with_staged_inputs(attention);
  AttentionGradients results = {staged_input(gradients->output), staged_output(gradients->query),
                                staged_output(gradients->key), staged_output(gradients->value)};
  attention_backward(&results, &staged, allocator_scratch(DEVICE_CPU, attention_scratch_bytes(&staged)));
  unstage(gradients->query, results.query);
  unstage(gradients->key, results.key);
  unstage(gradients->value, results.value);
}

const AttentionKernels cpu_attention = {.forward = forward, .backward = backward};
