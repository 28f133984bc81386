// cuDNN's handle, and its descriptors of tensors. Queued work must keep copies of them, not pointers.
#ifndef DDP_EMULATOR_LIBRARIES_CUDNN_DESCRIPTORS_H
#define DDP_EMULATOR_LIBRARIES_CUDNN_DESCRIPTORS_H

#include "cudnn.h"
#include "libraries/numbers.h"
#include "runtime/emulator.h"

struct cudnnContext {
  int device;
  cudaStream_t stream;
};

// `ndim` is 0 until it is set.
struct cudnnTensorStruct {
  cudnnDataType_t type;
  int ndim, sizes[CUDNN_DIM_MAX], strides[CUDNN_DIM_MAX];

  int64_t count() const;
  // From the first element to the end of the last.
  size_t bytes() const;
  bool is_contiguous() const;
};

namespace emulator {

inline cudaDataType number_type(cudnnDataType_t type) {
  return type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF : (cudaDataType)type;
}

// A fault unless the handle's GPU is the current one.
cudaStream_t stream_of(cudnnHandle_t handle);

} // namespace emulator

#endif
