// The CPU's kernels for engine/backend/interpolation.h, which says what each does.
#ifndef DDP_KERNELS_CPU_NN_INTERPOLATION_H
#define DDP_KERNELS_CPU_NN_INTERPOLATION_H

#include "kernels/array.h"

void interpolate_forward(const Array *output, const Array *input, const Array *indices, const Array *weights);
void interpolate_backward(const Array *input, const Array *output, const Array *indices, const Array *weights);

#endif
