// The CPU's kernels for engine/backend/interpolation.h, which says what each does.
#ifndef DDP_KERNELS_CPU_BLENDS_H
#define DDP_KERNELS_CPU_BLENDS_H

#include "kernels/array.h"

void blend_lines(const Array *blended, const Array *source, const Array *positions, const Array *weights);
void spread_lines(const Array *source, const Array *blended, const Array *positions, const Array *weights);

#endif
