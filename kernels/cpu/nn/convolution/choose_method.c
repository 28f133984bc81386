#include "kernels/cpu/nn/convolution/choose_method.h"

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

const ConvolutionMethod *choose_convolution_method(const FloatConvolution *convolution, bool must_beat_library) {
  static const ConvolutionMethod *const methods[] = {&few_channels_convolution, &winograd_convolution,
                                                     &direct_convolution, &small_groups_convolution};
  for (size_t i = 0; convolution->loops && i < sizeof methods / sizeof *methods; i++) {
    bool takes_groups = methods[i] == &small_groups_convolution;
    if (takes_groups == (convolution->groups > 1) && methods[i]->suits(convolution) &&
        (!must_beat_library || methods[i]->beats_library(convolution))) {
      return methods[i];
    }
  }
  return NULL;
}
