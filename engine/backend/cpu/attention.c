// Gives the attention loops their scratch memory.
#include "backend/attention.h"

#include "backend/cpu/families.h"
#include "core/allocator.h"
#include "kernels/cpu/nn/attention.h"

static void forward(const Attention *attention) {
  attention_forward(attention, allocator_scratch(DEVICE_CPU, attention_scratch_bytes(attention, false)));
}

static void backward(const AttentionGradients *gradients, const Attention *attention) {
  attention_backward(gradients, attention, allocator_scratch(DEVICE_CPU, attention_scratch_bytes(attention, true)));
}

const AttentionKernels cpu_attention = {.forward = forward, .backward = backward};
