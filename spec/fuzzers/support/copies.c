// Copies without a back end. Each element is touched through its strides, so AddressSanitizer checks a reader's window.
#include <string.h>

#include "dispatch/kernel_calls.h"
#include "spec/fuzzers/support/harness.h"

Tensor *on_device(Tensor *tensor, Device device) {
  EXPECT(device == DEVICE_CPU);
  return tensor;
}

Tensor *as_contiguous(Tensor *tensor) {
  Tensor *copy = tensor_empty(shape_of(tensor), tensor->dtype, DEVICE_CPU);
  int64_t width = dtype_size(tensor->dtype);
  for (int64_t i = 0; i < tensor->numel; i++) {
    int64_t offset = 0, rest = i;
    for (int dim = tensor->ndim - 1; dim >= 0; dim--) {
      offset += rest % tensor->shape[dim] * tensor->stride[dim];
      rest /= tensor->shape[dim];
    }
    memcpy((char *)copy->data + i * width, (char *)tensor->data + offset * width, width);
  }
  return copy;
}
