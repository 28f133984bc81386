// The kernels of kernels/attention.h, for any real dtype.
#ifndef DDP_KERNELS_CPU_NN_ATTENTION_H
#define DDP_KERNELS_CPU_NN_ATTENTION_H

#include "kernels/attention.h"

int64_t attention_scratch_bytes(const Attention *attention, bool is_backward);
void attention_forward(const Attention *attention, void *scratch);
void attention_backward(const AttentionGradients *gradients, const Attention *attention, void *scratch);

#endif
