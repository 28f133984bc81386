// Float32 convolution with one group, by three methods that are all sums of small matrix products.
//
// They read the weight where it lies, a block at a time, and write its gradient likewise, so that it crosses the memory
// bus once. The choice of method, and the order of the sums for a pixel, depend on neither the batch nor the number of
// threads. Arrays are as in engine/backend/convolution.h.
#ifndef DDP_KERNELS_CPU_NN_CONVOLUTION_METHODS_H
#define DDP_KERNELS_CPU_NN_CONVOLUTION_METHODS_H

#include "kernels/cpu/nn/convolution/loops.h"
#include "kernels/window.h"

typedef struct Images {
  float *data;
  int64_t height, width, channels;
} Images;

typedef struct FloatConvolution {
  Window window;
  int64_t samples;
  Images input, output;
  float *weight, *bias; // `bias` may be NULL.
  const ConvolutionLoops *loops;
  void *(*scratch)(int64_t bytes); // Memory that lasts for the call. Only the calling thread asks for it.
} FloatConvolution;

typedef struct ConvolutionMethod {
  bool (*suits)(const FloatConvolution *convolution);
  bool (*excels)(const FloatConvolution *convolution); // Whether, where it suits, it beats a library's direct kernels.
  void (*forward)(const FloatConvolution *convolution);
  void (*input_gradient)(const FloatConvolution *convolution);
  void (*weight_gradient)(const FloatConvolution *convolution);
} ConvolutionMethod;

extern const ConvolutionMethod thin_convolution, winograd_convolution, convolution_by_taps;

// NULL on a processor without AVX2.
const ConvolutionLoops *convolution_loops(void);

// NULL if none suits.
const ConvolutionMethod *convolution_method(const FloatConvolution *convolution, bool must_excel);

#endif
