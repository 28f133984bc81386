// How a program's shape is cut into tiles that stay in the first-level cache.
//
// A tile is a box of the innermost dimensions, so short rows still fill it. A cell is a run of neighbouring tiles, and
// threads share the cells. Dimension 0 is the innermost here.
#ifndef DDP_KERNELS_CPU_FUSION_TILING_H
#define DDP_KERNELS_CPU_FUSION_TILING_H

#include "kernels/program.h"

// The most in a tile. That pays for the work that ends a reduction's tile; other programs do better with half.
enum { TILE_ELEMENTS = 1024, TILES_IN_CELL = 16 };

typedef struct Tiling {
  int ndim, tile_ndim;
  int run_dim; // Along which a cell's tiles lie.
  int64_t size[MAX_DIMS];
  int64_t tile_extent[MAX_DIMS], cell_extent[MAX_DIMS];
  int64_t cell_count[MAX_DIMS];
  ProgramArray arrays[PROGRAM_MAX_ARRAYS]; // With their strides in these dimensions.
} Tiling;

// With `keeps_order` it depends on the shape alone, and so does the order in which a reduction meets the elements.
void tiling_plan(Tiling *tiling, const Program *program, bool keeps_order);

// One tile. A register holds its elements densely.
typedef struct Box {
  int64_t start[MAX_DIMS], extent[MAX_DIMS];
  int64_t count;
} Box;

// The elements of a box in one array, with neighbouring dimensions merged. Dimensions 0 and 1 can always be read.
typedef struct Region {
  char *data;
  DType dtype;
  int ndim;
  int64_t size[MAX_DIMS], stride[MAX_DIMS];
} Region;

static inline void region_of(Region *region, const ProgramArray *array, const Tiling *tiling, const Box *box) {
  int64_t offset = 0;
  for (int d = 0; d < tiling->ndim; d++) {
    offset += box->start[d] * array->stride[d];
  }
  region->data = (char *)array->data + offset * dtype_size(array->dtype);
  region->dtype = array->dtype;
  region->size[0] = box->extent[0];
  region->stride[0] = array->stride[0];
  region->size[1] = 1;
  region->stride[1] = 0;
  int last = 0;
  for (int d = 1; d < tiling->tile_ndim; d++) {
    if (box->extent[d] == 1 || array->stride[d] == region->stride[last] * region->size[last]) {
      region->size[last] *= box->extent[d];
    } else {
      region->size[++last] = box->extent[d];
      region->stride[last] = array->stride[d];
    }
  }
  region->ndim = last + 1;
}

// Whether it can stand for a register of this type.
static inline bool region_is_plain(const Region *region, DType type) {
  return region->ndim == 1 && region->stride[0] == 1 && region->dtype == type;
}

// The number of its matrices of dimensions 0 and 1, and where each starts.
static inline int64_t region_plane_count(const Region *region) {
  int64_t count = 1;
  for (int d = 2; d < region->ndim; d++) {
    count *= region->size[d];
  }
  return count;
}

static inline void *region_plane(const Region *region, int64_t plane) {
  int64_t offset = 0;
  for (int d = 2; plane > 0; d++) {
    int64_t outer = plane < region->size[d] ? 0 : plane / region->size[d];
    offset += (plane - outer * region->size[d]) * region->stride[d];
    plane = outer;
  }
  return region->data + offset * dtype_size(region->dtype);
}

// In `values`, rows start `row_length` apart.
void region_load(const Region *region, void *values, DType type, int64_t row_length);
void region_store(const Region *region, const void *values, DType type);

#endif
