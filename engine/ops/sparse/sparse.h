// Arithmetic on row-sparse tensors (SparseRows in core/tensor.h), which is what sparse embeddings have as gradients.
//
// Nothing here records history, and only sparse_trim waits for the device. That is why entries may be blank: a
// function that finds it needs fewer entries than it allocated leaves the rest so, and scatter skips them.
#ifndef DDP_OPS_SPARSE_SPARSE_H
#define DDP_OPS_SPARSE_SPARSE_H

#include "dispatch/operator.h"

// Sorts the entries by row and sums those of one row. Blanks then come last, and hold zeros. The meaning stays the
// same, so this and sparse_trim work in place and count as no change.
void sparse_merge(Tensor *sparse);

// Drops the blanks, which takes one read from the device.
void sparse_trim(Tensor *sparse);

// A copy with values of its own.
Tensor *sparse_converted(const Tensor *sparse, DType dtype, Device device);

// A new sparse tensor with the entries of all `parts`, which have one shape and device: their sum.
Tensor *sparse_sum(Tensors parts);

Tensor *sparse_to_dense(const Tensor *sparse);

// dense += sparse. The caller announces the change.
void sparse_add_to(Tensor *dense, const Tensor *sparse);

// The values that a norm or a test of a gradient must look at: the tensor itself, or its merged entries.
Tensor *stored_values(Tensor *tensor);

// Whole rows of a dense table, by an int64 list that counts from 1. Blanks are read as zeros, and not written.
Tensor *read_rows(const Tensor *table, const Tensor *rows);
void write_rows(Tensor *table, const Tensor *rows, const Tensor *values, bool accumulate);

#endif
