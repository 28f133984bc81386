#include "distributed/bucket_copies.h"

#include <string.h>

#include "dispatch/kernel_calls.h"
#include "ops/sparse/sparse.h"

// Beyond this, the threads of a kernel beat memcpy.
enum { LARGEST_PLAIN_COPY = 64 << 10 };

void copies_flush(Copies *copies) {
  int count = copies->count;
  copies->count = 0;
  if (count > 0) {
    backend_for(copies->device)->replicas->copy(copies->to, copies->from, copies->items, count);
  }
}

static void hold(Copies *copies, const Tensor *destination, DType from, CopyItem item) {
  if (copies->count == COPIES_HELD ||
      (copies->count > 0 &&
       (copies->device != destination->device || copies->to != destination->dtype || copies->from != from))) {
    copies_flush(copies);
  }
  copies->device = destination->device;
  copies->to = destination->dtype;
  copies->from = from;
  copies->items[copies->count++] = item;
}

void copies_add(Copies *copies, Tensor *destination, Tensor *source, int64_t padding) {
  if (source && source->sparse) {
    source = sparse_to_dense(source);
  }
  int64_t count = destination->numel, bytes = count * dtype_size(destination->dtype);
  bool is_flat = source && source->device == destination->device && tensor_same_layout(source, destination);
  if (destination->device == DEVICE_CPU) {
    if (!source) {
      run_fill(destination, 0);
    } else if (is_flat && source->dtype == destination->dtype && bytes > 0 && bytes <= LARGEST_PLAIN_COPY) {
      memcpy(destination->data, source->data, (size_t)bytes);
    } else {
      run_copy(destination, source);
    }
    return;
  }
  DType any = copies->count > 0 && copies->to == destination->dtype ? copies->from : destination->dtype;
  if (is_flat) {
    hold(copies, destination, source->dtype, (CopyItem){destination->data, source->data, count, count + padding});
  } else if (!source) {
    hold(copies, destination, any, (CopyItem){destination->data, NULL, 0, count + padding});
  } else {
    run_copy(destination, source);
    hold(copies, destination, any, (CopyItem){(char *)destination->data + bytes, NULL, 0, padding});
  }
}
