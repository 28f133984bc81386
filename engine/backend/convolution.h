// Two-dimensional convolution, as PyTorch defines it. Valid as C and as CUDA C++.
//
// The three entries relate the same three arrays, and each computes one from the other two:
//
//   input   (N, C, H, W)             dense and channels-last
//   weight  (O, C / groups, KH, KW)  contiguous
//   output  (N, O, OH, OW)           dense and channels-last; OH = (H + 2 * padding - extent) / stride + 1
//
// All arrays have one real dtype, and sums are accumulated in its arithmetic type. Results are overwritten, and are
// the same on every run.
#ifndef DDP_BACKEND_CONVOLUTION_H
#define DDP_BACKEND_CONVOLUTION_H

#include "kernels/window.h"

typedef struct Convolution {
  Window window;
  int64_t groups;
  const Array *input, *weight, *output;
  const Array *bias; // (O) and contiguous, or NULL.
} Convolution;

typedef struct ConvolutionKernels {
  // Writes `output`, and adds `bias`.
  void (*forward)(const Convolution *convolution);

  // Writes the input's gradient to `input`, from the output's in `output`. There is no `bias`.
  void (*input_gradient)(const Convolution *convolution);

  // Writes the gradients of the weight and the bias to `weight` and `bias`, from the output's in `output`.
  // On the CPU, those two may be float32 though the others are bfloat16.
  void (*weight_gradient)(const Convolution *convolution);
} ConvolutionKernels;

#endif
