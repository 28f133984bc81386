// Two-dimensional convolution, as PyTorch defines it. Valid as C and as CUDA C++.
//
// The three passes relate the same three arrays, and each computes one from the other two:
//
//   input   (N, C, H, W)             dense and channels-last
//   weight  (O, C / groups, KH, KW)  contiguous, or channels-last for a back end that prefers it
//   output  (N, O, OH, OW)           dense and channels-last; OH = (H + 2 * padding - extent) / stride + 1
//
// All arrays have one real dtype, and sums are accumulated in its arithmetic type. Results are overwritten, and are
// the same on every run.
#ifndef DDP_KERNELS_CONVOLUTION_H
#define DDP_KERNELS_CONVOLUTION_H

#include "kernels/window.h"

typedef struct Convolution {
  Window window;
  int64_t groups;
  const Array *input, *weight, *output;
  const Array *bias; // (O) and contiguous, or NULL.
} Convolution;

typedef enum ConvolutionPass { PASS_FORWARD, PASS_INPUT_GRADIENT, PASS_WEIGHT_GRADIENT } ConvolutionPass;

#endif
