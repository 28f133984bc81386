// Copies and fills, which wait no more than CUDA promises to.
//
// Pinned memory is read and written when the copy runs. Other host memory is read before the call returns, and a copy
// into it makes the host wait for that stream alone.
#include <cstring>
#include <vector>

#include "runtime/parts.h"

using namespace emulator;

static bool fits_side(const void *data, size_t bytes, bool is_named_device, cudaMemcpyKind kind) {
  if (is_device_address(data)) {
    return (is_named_device || kind == cudaMemcpyDefault) && !refusal_of_access(-1, data, bytes);
  }
  return is_pinned(data, 1) ? is_pinned(data, bytes) : data && !is_named_device;
}

static cudaError_t copy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream,
                        bool is_async) {
  if (driver_status() || bytes == 0) {
    return driver_status();
  }
  bool must_wait = false;
  {
    Guard guard(lock());
    if (!is_stream(stream)) {
      return report(cudaErrorInvalidResourceHandle);
    }
    if (!fits_side(to, bytes, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice, kind) ||
        !fits_side(from, bytes, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice, kind)) {
      return report(cudaErrorInvalidValue);
    }
    if (to != from && (const char *)to < (const char *)from + bytes && (const char *)from < (const char *)to + bytes) {
      fault("the two sides of a copy of %zu bytes overlap", bytes);
    }
    bool to_pinned = is_pinned(to, bytes), from_pinned = is_pinned(from, bytes);
    must_wait = !is_device_address(to) && !(to_pinned && is_device_address(from));
    must_wait |= !is_async && (to_pinned || from_pinned);
    if (is_device_address(from) || from_pinned) {
      enqueue(stream, [=] { memmove(to, from, bytes); });
    } else {
      std::vector<char> staged((const char *)from, (const char *)from + bytes);
      enqueue(stream, [to, staged = std::move(staged)] { memcpy(to, staged.data(), staged.size()); });
    }
  }
  if (must_wait) {
    finish_stream(stream);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
  return copy(to, from, bytes, kind, nullptr, false);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy(to, from, bytes, kind, stream, true);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                                cudaStream_t stream) {
  Guard guard(lock());
  if (bytes > 0 && (refusal_of_access(to_device, to, bytes) || refusal_of_access(from_device, from, bytes))) {
    return report(cudaErrorInvalidValue);
  }
  return copy(to, from, bytes, cudaMemcpyDeviceToDevice, stream, true);
}

cudaError_t cudaMemsetAsync(void *data, int value, size_t bytes, cudaStream_t stream) {
  Guard guard(lock());
  if (!is_stream(stream)) {
    return report(cudaErrorInvalidResourceHandle);
  }
  if (bytes > 0) {
    if (refusal_of_access(device_of(stream), data, bytes)) {
      return report(cudaErrorInvalidValue);
    }
    enqueue(stream, [=] { memset(data, value, bytes); });
  }
  return driver_status();
}

cudaError_t cudaMemset(void *data, int value, size_t bytes) { return cudaMemsetAsync(data, value, bytes, nullptr); }
