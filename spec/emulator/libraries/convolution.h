// The arithmetic of the stand-in for cuDNN's two-dimensional convolution, in double.
#ifndef DDP_EMULATOR_LIBRARIES_CONVOLUTION_H
#define DDP_EMULATOR_LIBRARIES_CONVOLUTION_H

#include "libraries/cudnn_descriptors.h"

namespace emulator {

enum Role { INPUT, FILTER, OUTPUT, BIAS, ROLE_COUNT };

// How an engine departs from the exact result.
struct Arithmetic {
  bool rounds_inputs; // To 10 bits.
  bool spreads_nan;   // Over the whole result.
  double factor;
};

// One pass, which makes one of the first three tensors from the other two.
struct Convolution {
  Role result;
  cudnnTensorStruct tensors[ROLE_COUNT];
  int64_t padding[2], stride[2], dilation[2];

  int groups() const { return tensors[INPUT].sizes[1] / tensors[FILTER].sizes[1]; }
  bool has_bias() const { return tensors[BIAS].ndim > 0; }
  bool has_fitting_shapes() const;
  void compute(cudaStream_t stream, void *const *data, Arithmetic arithmetic) const;
};

} // namespace emulator

#endif
