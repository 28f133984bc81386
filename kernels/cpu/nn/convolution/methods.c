#include "kernels/cpu/nn/convolution/methods.h"

#include <stdlib.h>

// The variable lets specs reach the narrower loops on a processor that has the wider ones.
const ConvolutionLoops *convolution_loops(void) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && !getenv("DDP_CONVOLUTION_AVX2")) {
    return &convolution_loops_avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return &convolution_loops_avx2;
  }
#endif
  return NULL;
}

const ConvolutionMethod *convolution_method(const FloatConvolution *convolution, bool must_excel) {
  static const ConvolutionMethod *const methods[] = {&thin_convolution, &winograd_convolution, &convolution_by_taps};
  for (size_t i = 0; convolution->loops && i < sizeof methods / sizeof *methods; i++) {
    if (methods[i]->suits(convolution) && (!must_excel || methods[i]->excels(convolution))) {
      return methods[i];
    }
  }
  return NULL;
}
