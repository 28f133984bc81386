// What the scatter operators share.
#ifndef DDP_OPS_INDEX_INDEXING_H
#define DDP_OPS_INDEX_INDEXING_H

#include "dispatch/operator.h"

// Runs the kernel on `output`, unrecorded and unchecked.
void run_scatter(Tensor *output, int dim, const Tensor *positions, const Tensor *source, ScatterMode mode);

// Is given checked int64 positions, a source of their shape, and the part of the input that they span.
typedef Tensor *ScatterWriter(const Call *call, Tensor *input, int dim, Tensor *positions, Tensor *source);

// Checks a call that starts with (input, dim, index, src), and returns the input with the part that `write` gives.
Tensor *scatter_with(const Call *call, ScatterWriter *write);

#endif
