// The CPU's layer kernels exist for arithmetic types only. An array of another dtype is staged: the kernel works on a
// stand-in of the same layout, in scratch memory that the pool frees.
#ifndef DDP_BACKEND_CPU_STAGING_H
#define DDP_BACKEND_CPU_STAGING_H

#include "kernels/array.h"

// Each returns `array` itself if it needs no stand-in, or is NULL.
const Array *staged_input(const Array *array);
const Array *staged_output(const Array *array);

// Moves what a kernel wrote to `staged` into `array`.
void unstage(const Array *array, const Array *staged);

#endif
