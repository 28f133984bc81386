// What a kernel sees of a tensor: a pointer, an element type, a shape and strides. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_ARRAY_H
#define DDP_KERNELS_ARRAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Marks a function that is compiled for the host and for the device.
#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif

// In order of promotion.
typedef enum DType {
  DTYPE_BOOL,
  DTYPE_UINT8,
  DTYPE_INT32,
  DTYPE_INT64,
  DTYPE_FLOAT16,
  DTYPE_BFLOAT16,
  DTYPE_FLOAT32,
  DTYPE_FLOAT64,
} DType;

enum { DTYPE_COUNT = DTYPE_FLOAT64 + 1, MAX_DIMS = 8 };

// Strides count elements and are never negative. A stride of 0 repeats an element; the stride of a dimension of
// size 1 means nothing.
#define ARRAY_FIELDS \
  void *data; \
  DType dtype; \
  int ndim; \
  int64_t shape[MAX_DIMS]; \
  int64_t stride[MAX_DIMS]

typedef struct Array {
  ARRAY_FIELDS;
} Array;

PORTABLE bool dtype_is_real(DType dtype) { return dtype >= DTYPE_FLOAT16; }

PORTABLE int64_t dtype_size(DType dtype) {
  switch (dtype) {
  case DTYPE_BOOL:
  case DTYPE_UINT8:
    return 1;
  case DTYPE_FLOAT16:
  case DTYPE_BFLOAT16:
    return 2;
  case DTYPE_INT32:
  case DTYPE_FLOAT32:
    return 4;
  default:
    return 8;
  }
}

// Arithmetic happens in float32, float64 or int64; the other types are only stored.
PORTABLE DType dtype_for_arithmetic(DType dtype) {
  if (!dtype_is_real(dtype)) {
    return DTYPE_INT64;
  }
  return dtype == DTYPE_FLOAT64 ? DTYPE_FLOAT64 : DTYPE_FLOAT32;
}

PORTABLE int64_t array_numel(const Array *array) {
  int64_t count = 1;
  for (int d = 0; d < array->ndim; d++) {
    count *= array->shape[d];
  }
  return count;
}

#endif
