#include "kernels/cpu/fusion/tiling.h"

#include "kernels/cpu/fusion/chains.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

// A tile of a transposition is about square, so that it uses whole cache lines on both sides.
enum { VECTOR = 8, TRANSPOSED_SIDE = 32 };

static bool continues(const Tiling *tiling, const Program *program, int dim) {
  int last = tiling->ndim - 1;
  for (int a = 0; a < program->array_count; a++) {
    if (program->arrays[a].stride[dim] != tiling->arrays[a].stride[last] * tiling->size[last]) {
      return false;
    }
  }
  return true;
}

static void take_dims(Tiling *tiling, const Program *program, bool merges) {
  tiling->ndim = 0;
  tiling->size[0] = 1;
  for (int a = 0; a < program->array_count; a++) {
    tiling->arrays[a] = (ProgramArray){program->arrays[a].data, program->arrays[a].dtype, {0}};
  }
  for (int d = program->ndim - 1; d >= 0; d--) {
    if (merges && tiling->ndim > 0 && continues(tiling, program, d)) {
      tiling->size[tiling->ndim - 1] *= program->shape[d];
      continue;
    }
    for (int a = 0; a < program->array_count; a++) {
      tiling->arrays[a].stride[tiling->ndim] = program->arrays[a].stride[d];
    }
    tiling->size[tiling->ndim++] = program->shape[d];
  }
  tiling->ndim = tiling->ndim ? tiling->ndim : 1;
}

static void swap(int64_t *list, int first, int second) {
  int64_t kept = list[first];
  list[first] = list[second];
  list[second] = kept;
}

// If an array is contiguous along another dimension than the innermost, makes that dimension the second.
static bool arrange_transposition(Tiling *tiling, int array_count) {
  for (int a = 0; a < array_count; a++) {
    for (int d = 1; d < tiling->ndim && tiling->arrays[a].stride[0] > 1; d++) {
      if (tiling->arrays[a].stride[d] == 1 && tiling->size[0] * tiling->size[d] >= TILE_ELEMENTS / 2) {
        swap(tiling->size, 1, d);
        for (int other = 0; other < array_count; other++) {
          swap(tiling->arrays[other].stride, 1, d);
        }
        return true;
      }
    }
  }
  return false;
}

// Pieces of about equal length, and of whole blocks where they can be.
static int64_t piece_length(int64_t size, int64_t most) {
  int64_t length = ceil_div(size, ceil_div(size, most));
  int64_t rounded = ceil_div(length, CHAIN_BLOCK) * CHAIN_BLOCK;
  return rounded <= most && rounded < size ? rounded : length;
}

void tiling_plan(Tiling *tiling, const Program *program, bool keeps_order) {
  take_dims(tiling, program, !keeps_order);
  for (int d = 0; d < tiling->ndim; d++) {
    tiling->tile_extent[d] = 1;
  }
  int last = 0;
  int64_t room = keeps_order ? TILE_ELEMENTS : TILE_ELEMENTS / 2;
  if (!keeps_order && arrange_transposition(tiling, program->array_count)) {
    int64_t widest = room / smaller(tiling->size[1], room / TRANSPOSED_SIDE);
    tiling->tile_extent[last++] = smaller(tiling->size[0], widest);
    room /= tiling->tile_extent[0];
  } else {
    for (; last < tiling->ndim - 1 && tiling->size[last] <= room; last++) {
      tiling->tile_extent[last] = tiling->size[last];
      room /= tiling->size[last];
    }
  }
  tiling->tile_extent[last] = piece_length(tiling->size[last], room);
  tiling->tile_ndim = last + 1;

  // Going down the rows adds up columns in the cache, and meets the same part of a broadcast row again.
  bool has_short_rows = ceil_div(tiling->size[last], tiling->tile_extent[last]) <= TILES_IN_CELL;
  tiling->run_dim = last + (keeps_order && last + 1 < tiling->ndim && (last == 0 || has_short_rows));
  for (int d = 0; d < tiling->ndim; d++) {
    tiling->cell_extent[d] = tiling->tile_extent[d] * (d == tiling->run_dim ? TILES_IN_CELL : 1);
    tiling->cell_count[d] = ceil_div(tiling->size[d], tiling->cell_extent[d]);
  }
}

typedef float Floats __attribute__((vector_size(VECTOR * sizeof(float)), aligned(sizeof(float))));

// For rows shorter than a vector, in a register. Each row's vector reaches into the rows after it.
VECTORISED static void spread_narrow(float *values, const float *column, int64_t stride, int64_t rows,
                                     int64_t columns) {
  int64_t row = 0;
  for (; (rows - row) * columns >= VECTOR; row++, values += columns) {
    float value = column[row * stride];
    *(Floats *)values = (Floats){value, value, value, value, value, value, value, value};
  }
  for (; row < rows; row++, values += columns) {
    for (int64_t i = 0; i < columns; i++) {
      values[i] = column[row * stride];
    }
  }
}

// Pairs that lie side by side are common, as in rotary embeddings.
VECTORISED static void copy_every_second(float *to, const float *from, int64_t count) {
  _Pragma("omp simd") for (int64_t i = 0; i < count; i++) { to[i] = from[2 * i]; }
}

static void copy_plane(const Tile *to, const Tile *from, int64_t rows, int64_t columns) {
  bool fills_floats = to->dtype == DTYPE_FLOAT32 && from->dtype == DTYPE_FLOAT32 && to->stride == 1;
  if (fills_floats && from->stride == 0 && columns < VECTOR) {
    spread_narrow(to->data, from->data, from->row_stride, rows, columns);
  } else if (fills_floats && from->stride == 2 && columns >= VECTOR) {
    for (int64_t row = 0; row < rows; row++) {
      copy_every_second((float *)to->data + row * to->row_stride, (const float *)from->data + row * from->row_stride,
                        columns);
    }
  } else if (to->stride > 1 && to->row_stride == 1) {
    // tile_copy transposes quickly into contiguous rows.
    Tile turned_to = tile_transposed(*to), turned_from = tile_transposed(*from);
    tile_copy(&turned_to, &turned_from, columns, rows);
  } else {
    tile_copy(to, from, rows, columns);
  }
}

static void move_region(const Region *region, void *values, DType type, int64_t row_length, bool is_load) {
  int64_t columns = region->size[0], rows = region->size[1];
  for (int64_t plane = 0, count = region_plane_count(region); plane < count; plane++) {
    Tile dense = {element_at(values, type, plane * rows * row_length), type, 1, row_length};
    Tile strided = {region_plane(region, plane), region->dtype, region->stride[0], region->stride[1]};
    copy_plane(is_load ? &dense : &strided, is_load ? &strided : &dense, rows, columns);
  }
}

void region_load(const Region *region, void *values, DType type, int64_t row_length) {
  move_region(region, values, type, row_length, true);
}

void region_store(const Region *region, const void *values, DType type) {
  move_region(region, (void *)values, type, region->size[0], false);
}
