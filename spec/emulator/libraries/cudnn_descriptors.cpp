#include "libraries/cudnn_descriptors.h"

using namespace emulator;

cudaStream_t emulator::stream_of(cudnnHandle_t handle) {
  if (handle->device != current_device()) {
    fault("a cuDNN handle of GPU %d was used while GPU %d is current", handle->device, current_device());
  }
  return handle->stream;
}

int64_t cudnnTensorStruct::count() const {
  int64_t product = 1;
  for (int dim = 0; dim < ndim; dim++) {
    product *= sizes[dim];
  }
  return product;
}

size_t cudnnTensorStruct::bytes() const {
  int64_t last = 0;
  for (int dim = 0; dim < ndim; dim++) {
    last += (int64_t)(sizes[dim] - 1) * strides[dim];
  }
  return (last + 1) * bytes_of(number_type(type));
}

bool cudnnTensorStruct::is_contiguous() const {
  int64_t stride = 1;
  for (int dim = ndim - 1; dim >= 0; stride *= sizes[dim--]) {
    if (strides[dim] != stride) {
      return false;
    }
  }
  return true;
}

size_t cudnnGetVersion() {
  static const size_t version = number_variable("DDP_EMULATOR_CUDNN_VERSION", 91900, 99999);
  return version;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
  case CUDNN_STATUS_SUCCESS:
    return "CUDNN_STATUS_SUCCESS";
  case CUDNN_STATUS_BAD_PARAM:
    return "CUDNN_STATUS_BAD_PARAM";
  case CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER:
    return "CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER";
  case CUDNN_STATUS_NOT_SUPPORTED:
    return "CUDNN_STATUS_NOT_SUPPORTED";
  default:
    return "CUDNN_UNKNOWN_STATUS";
  }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  *handle = new cudnnContext{current_device(), nullptr};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  if (!handle || device_of(stream) != handle->device) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *tensor) {
  *tensor = new cudnnTensorStruct{};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  delete tensor;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int ndim,
                                         const int sizes[], const int strides[]) {
  if (ndim < 3 || ndim > CUDNN_DIM_MAX) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  cudnnTensorStruct described = {type, ndim, {}, {}};
  for (int dim = 0; dim < ndim; dim++) {
    if (sizes[dim] <= 0 || strides[dim] <= 0) {
      return CUDNN_STATUS_BAD_PARAM;
    }
    described.sizes[dim] = sizes[dim];
    described.strides[dim] = strides[dim];
  }
  if (described.bytes() / bytes_of(number_type(type)) > INT32_MAX) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  *tensor = described;
  return CUDNN_STATUS_SUCCESS;
}
