// The arguments of the kernels that copy and hash lists of tensors. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_REPLICAS_H
#define DDP_KERNELS_REPLICAS_H

#include "kernels/array.h"

// Writes `count` neighbouring elements, and after them zeros up to `room`.
typedef struct CopyItem {
  void *to;
  const void *from;
  int64_t count, room;
} CopyItem;

typedef struct DigestItem {
  const void *data;
  int64_t bytes;
  uint32_t element_bytes;
  uint32_t seed;
} DigestItem;

// Carries one digest at a time to the host.
typedef struct DigestReader DigestReader;

#endif
