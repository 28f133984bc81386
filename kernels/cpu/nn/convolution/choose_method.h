// Chooses the loops for this processor, and the method for a convolution.
#ifndef DDP_KERNELS_CPU_NN_CONVOLUTION_CHOOSE_METHOD_H
#define DDP_KERNELS_CPU_NN_CONVOLUTION_CHOOSE_METHOD_H

#include "kernels/cpu/nn/convolution/method.h"

// NULL on a processor without AVX2.
const ConvolutionLoops *convolution_loops(void);

// NULL if none suits.
const ConvolutionMethod *choose_convolution_method(const FloatConvolution *convolution, bool must_beat_library);

#endif
