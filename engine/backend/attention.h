// Attention, as kernels/attention.h defines it. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_ATTENTION_H
#define DDP_BACKEND_ATTENTION_H

#include "kernels/attention.h"

typedef struct AttentionKernels {
  // Whether the kernels take this dtype. NULL if they take all.
  bool (*accepts)(DType dtype);

  // Writes the output and the statistics, which backward reads.
  void (*forward)(const Attention *attention);
  void (*backward)(const AttentionGradients *gradients, const Attention *attention);
} AttentionKernels;

#endif
