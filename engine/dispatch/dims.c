#include "dispatch/dims.h"

DimSet dim_set(Ints dims, int ndim) {
  DimSet set = 0;
  for (int i = 0; i < dims.count; i++) {
    int dim = wrap_dim(dims.at[i], ndim);
    REQUIRE(!has_dim(set, dim), "dimension %d is listed twice", dim + 1);
    set |= 1U << dim;
  }
  return set;
}

DimSet dim_set_or_all(Value dims, int ndim) { return dims.count ? dim_set(ints_of(dims), ndim) : (1U << ndim) - 1; }

Ints reduced_shape(Ints shape, DimSet set, bool keep, int64_t *room) {
  int count = 0;
  for (int d = 0; d < shape.count; d++) {
    if (keep || !has_dim(set, d)) {
      room[count++] = has_dim(set, d) ? 1 : shape.at[d];
    }
  }
  return (Ints){room, count};
}

int64_t reduced_count(Ints shape, DimSet set) {
  int64_t count = 1;
  for (int d = 0; d < shape.count; d++) {
    count *= has_dim(set, d) ? shape.at[d] : 1;
  }
  return count;
}

Ints resized_shape(Ints shape, int dim, int64_t size, int64_t *room) {
  for (int d = 0; d < shape.count; d++) {
    room[d] = d == dim ? size : shape.at[d];
  }
  return (Ints){room, shape.count};
}
