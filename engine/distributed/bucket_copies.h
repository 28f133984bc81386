// Copies into and out of buckets. On a GPU they are collected, and many share one launch.
#ifndef DDP_DISTRIBUTED_BUCKET_COPIES_H
#define DDP_DISTRIBUTED_BUCKET_COPIES_H

#include "backend/replicas.h"
#include "core/tensor.h"

enum { COPIES_HELD = 96 };

// Starts with a count of 0. The memory that it names must last until it is flushed.
typedef struct Copies {
  int count;
  Device device;
  DType to, from;
  CopyItem items[COPIES_HELD];
} Copies;

// `destination` is dense. `source` may be sparse, or NULL for zeros. On a GPU, `padding` more elements are zeroed.
void copies_add(Copies *copies, Tensor *destination, Tensor *source, int64_t padding);
void copies_flush(Copies *copies);

#endif
