// Sets of dimensions, as bit masks.
#ifndef DDP_DISPATCH_DIMS_H
#define DDP_DISPATCH_DIMS_H

#include "dispatch/operator.h"

typedef unsigned DimSet;

static inline bool has_dim(DimSet set, int dim) { return set >> dim & 1U; }

// Fails on a dimension that is out of range or listed twice.
DimSet dim_set(Ints dims, int ndim);

// The same, where nil and {} mean all.
DimSet dim_set_or_all(Value dims, int ndim);

// `shape` with those dimensions at size 1 or, without `keep`, left out. `room` holds MAX_DIMS.
Ints reduced_shape(Ints shape, DimSet set, bool keep, int64_t *room);
int64_t reduced_count(Ints shape, DimSet set);

// `shape` with one size replaced.
Ints resized_shape(Ints shape, int dim, int64_t size, int64_t *room);

#endif
