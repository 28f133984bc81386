// The CPU's layer kernels exist for arithmetic types only. An array of another dtype is upcast: the kernel works on a
// wide copy of the same layout, in scratch memory that the pool frees.
#ifndef DDP_BACKEND_CPU_UPCAST_H
#define DDP_BACKEND_CPU_UPCAST_H

#include "kernels/array.h"

// Each returns `array` itself if it needs no copy, or is NULL.
const Array *upcast_input_to(const Array *array, DType dtype);
const Array *upcast_output_to(const Array *array, DType dtype);

// The same, to the arithmetic type.
const Array *upcast_input(const Array *array);
const Array *upcast_output(const Array *array);

// The type in which a kernel can add about so many `terms` to one element, one after another, and stay accurate.
static inline DType dtype_for_sums(DType dtype, int64_t terms) {
  enum { MOST_FLOAT32_TERMS = 1 << 14 };
  return terms > MOST_FLOAT32_TERMS ? DTYPE_FLOAT64 : dtype_for_arithmetic(dtype);
}

// Moves what a kernel wrote to `wide` into `array`.
void downcast_output(const Array *array, const Array *wide);

// Work whose samples, along the first dimension, are independent is upcast a slice at a time, so that the copies
// stay in the cache. If the array needs none, it is one slice.
typedef struct BatchSlice {
  int64_t first, count, total;
  size_t pool_mark;
} BatchSlice;

BatchSlice first_slice(const Array *array);

// Frees all that was upcast for the slice. After the last one, the count is 0.
void next_slice(BatchSlice *slice);

// The slice's part of an array, or NULL, whose first size is a multiple of the number of samples.
const Array *slice_of(const Array *array, const BatchSlice *slice);

#endif
