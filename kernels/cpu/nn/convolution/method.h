// Float32 convolution by methods of our own. Those for one group are all sums of small matrix products.
//
// They read the weight where it lies, a block at a time, and write its gradient likewise, so that it crosses the memory
// bus once. The choice of method, and the order of the sums for a pixel, depend on neither the batch nor the number of
// threads. Arrays are as in kernels/convolution.h.
#ifndef DDP_KERNELS_CPU_NN_CONVOLUTION_METHOD_H
#define DDP_KERNELS_CPU_NN_CONVOLUTION_METHOD_H

#include "kernels/cpu/nn/convolution/loops.h"
#include "kernels/window.h"

typedef struct Images {
  float *data;
  int64_t height, width, channels;
  uint16_t *narrow; // In place of `data`, for bfloat16.
} Images;

typedef struct FloatConvolution {
  Window window;
  int64_t samples, groups;
  Images input, output;
  float *weight, *bias;    // `bias` may be NULL.
  bool rounds_weight;      // To bfloat16, as it is read.
  bool is_weight_gradient; // Whether a method is chosen for that pass.
  const ConvolutionLoops *loops;
  void *(*scratch)(int64_t bytes); // Memory that lasts for the call. Only the calling thread asks for it.
} FloatConvolution;

typedef struct ConvolutionMethod {
  bool (*suits)(const FloatConvolution *convolution);
  bool (*beats_library)(const FloatConvolution *convolution); // Where it suits.
  void (*forward)(const FloatConvolution *convolution);
  void (*input_gradient)(const FloatConvolution *convolution);
  void (*weight_gradient)(const FloatConvolution *convolution);
  bool takes_bfloat16; // Narrow images.
  bool can_round_weight;
} ConvolutionMethod;

extern const ConvolutionMethod few_channels_convolution, winograd_convolution, direct_convolution;
extern const ConvolutionMethod small_groups_convolution; // The only one for several groups.

#endif
