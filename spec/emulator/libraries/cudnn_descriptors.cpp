#include "libraries/cudnn_descriptors.h"

using namespace emulator;

cudaStream_t emulator::stream_of(cudnnHandle_t handle) {
  if (handle->device != current_device()) {
    fault("a cuDNN handle of GPU %d was used while GPU %d is current", handle->device, current_device());
  }
  return handle->stream;
}

// The dimension at this position in memory, counted from the innermost.
static int dimension_at(int position, int ndim, cudnnTensorFormat_t format) {
  if (format == CUDNN_TENSOR_NCHW || position == ndim - 1) {
    return ndim - 1 - position;
  }
  return position == 0 ? 1 : ndim - position;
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

bool cudnnTensorStruct::is_packed(cudnnTensorFormat_t format) const {
  int64_t stride = 1;
  for (int position = 0; position < ndim; position++) {
    int dim = dimension_at(position, ndim, format);
    if (strides[dim] != stride) {
      return false;
    }
    stride *= sizes[dim];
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

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, int room, cudnnDataType_t *type, int *ndim,
                                         int sizes[], int strides[]) {
  *type = tensor->type;
  *ndim = tensor->ndim;
  for (int dim = 0; dim < tensor->ndim && dim < room; dim++) {
    sizes[dim] = tensor->sizes[dim];
    strides[dim] = tensor->strides[dim];
  }
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t set_packed(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, cudnnTensorFormat_t format,
                                int ndim, const int sizes[]) {
  int strides[CUDNN_DIM_MAX] = {};
  int64_t stride = 1;
  for (int position = 0; position < ndim && ndim <= CUDNN_DIM_MAX; position++) {
    int dim = dimension_at(position, ndim, format);
    strides[dim] = (int)stride;
    stride *= sizes[dim];
    if (stride > INT32_MAX) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
  }
  return cudnnSetTensorNdDescriptor(tensor, type, ndim, sizes, strides);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  const int sizes[] = {n, c, h, w};
  return set_packed(tensor, type, format, 4, sizes);
}

cudnnStatus_t cudnnSetTensor4dDescriptorEx(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int n, int c, int h,
                                           int w, int n_stride, int c_stride, int h_stride, int w_stride) {
  const int sizes[] = {n, c, h, w}, strides[] = {n_stride, c_stride, h_stride, w_stride};
  return cudnnSetTensorNdDescriptor(tensor, type, 4, sizes, strides);
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *filter) {
  *filter = new cudnnFilterStruct{};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  delete filter;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int ndim, const int sizes[]) {
  filter->format = format;
  return set_packed(&filter->tensor, type, format, ndim, sizes);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  const int sizes[] = {k, c, h, w};
  return cudnnSetFilterNdDescriptor(filter, type, format, 4, sizes);
}
