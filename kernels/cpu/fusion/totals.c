#include "kernels/cpu/fusion/totals.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"

enum { MOST_SLICES = 32, ENOUGH_CELLS = 8, LEAST_ELEMENTS_PER_TOTAL = 64, VECTOR = 8, LONG_ROW = 128 };

static int64_t whole_row_length(const Totals *totals, const Tiling *tiling) {
  int64_t length = 1, outputs = 1;
  int d = 0;
  for (; d < tiling->tile_ndim && totals->output->stride[d] == 0; d++) {
    length *= tiling->tile_extent[d];
  }
  for (; d < tiling->tile_ndim && totals->output->stride[d] == outputs; d++) {
    outputs *= tiling->tile_extent[d];
  }
  return d == tiling->tile_ndim && length > 1 && !totals->spans_cells && !totals->spans_cell &&
                 totals->output->dtype == DTYPE_FLOAT32
             ? length
             : 0;
}

void totals_plan(Totals *totals, const Tiling *tiling, const Instruction *instruction, double scale) {
  const ProgramArray *output = &tiling->arrays[instruction->array];
  *totals = (Totals){.output = output,
                     .reduction = instruction->detail,
                     .accumulator = accumulator_for(instruction->detail, instruction->type),
                     .type = instruction->type,
                     .scale = scale,
                     .spans_cell = output->stride[tiling->run_dim] == 0,
                     .output_count = 1,
                     .all.dtype = DTYPE_FLOAT64};
  int64_t element_count = 1, kept_cells = 1;
  Slicing longest = {0, 1};
  for (int d = 0; d < tiling->ndim; d++) {
    element_count *= tiling->size[d];
    if (output->stride[d] != 0) {
      totals->all.stride[d] = totals->output_count;
      totals->output_count *= tiling->size[d];
      kept_cells = tiling->cell_count[d] > kept_cells ? tiling->cell_count[d] : kept_cells;
    } else if (tiling->cell_count[d] >= longest.count) {
      longest = (Slicing){d, tiling->cell_count[d]};
    }
  }
  totals->spans_cells = longest.count > 1;
  totals->row_length = whole_row_length(totals, tiling);
  int64_t most =
      smaller(element_count / PARALLEL_GRAIN, element_count / totals->output_count / LEAST_ELEMENTS_PER_TOTAL);
  longest.count = smaller(smaller(longest.count, MOST_SLICES), most);
  totals->slicing = kept_cells < ENOUGH_CELLS && longest.count > kept_cells ? longest : (Slicing){0, 1};
}

int64_t totals_bytes(const Totals *totals) {
  return totals->spans_cells ? totals->slicing.count * totals->output_count * (int64_t)sizeof(Total) : 0;
}

static void fill_neutral(const Totals *totals, Total *values, int64_t count) {
  Total neutral = totals->accumulator->neutral;
  for (int64_t i = 0; i < count; i++) {
    values[i] = neutral;
  }
}

void totals_start(const Totals *totals) {
  fill_neutral(totals, totals->all.data, totals_bytes(totals) / (int64_t)sizeof(Total));
}

bool totals_allow(const Totals *totals, Slicing slicing) {
  if (totals->slicing.count > 1) {
    return slicing.dim == totals->slicing.dim && slicing.count == totals->slicing.count;
  }
  return slicing.count == 1 || !totals->spans_cells || totals->output->stride[slicing.dim] != 0;
}

typedef float Floats __attribute__((vector_size(VECTOR * sizeof(float)), aligned(sizeof(float))));
typedef int32_t Lanes __attribute__((vector_size(VECTOR * sizeof(int32_t))));

#ifdef __clang__
#define SHUFFLE(first, second, ...) __builtin_shufflevector(first, second, __VA_ARGS__)
#else
#define SHUFFLE(first, second, ...) __builtin_shuffle(first, second, (Lanes){__VA_ARGS__})
#endif

#define ADD_PAIRS(first, second) \
  (SHUFFLE(first, second, 0, 2, 8, 10, 4, 6, 12, 14) + SHUFFLE(first, second, 1, 3, 9, 11, 5, 7, 13, 15))

// Sums rows of at least one vector, eight at a time, so that they share the additions across lanes. Returns how many.
VECTORISED static int64_t add_short_rows(Total *totals, const float *values, int64_t rows, int64_t columns) {
  int64_t row = 0, whole = columns / VECTOR * VECTOR;
  Lanes is_left_over = (Lanes){0, 1, 2, 3, 4, 5, 6, 7} >= (int32_t)(VECTOR - (columns - whole));
  for (; row + VECTOR <= rows; row += VECTOR, values += VECTOR * columns) {
    Floats sums[VECTOR];
    for (int r = 0; r < VECTOR; r++) {
      sums[r] = *(const Floats *)(values + r * columns);
    }
    for (int64_t i = VECTOR; i < whole; i += VECTOR) {
      for (int r = 0; r < VECTOR; r++) {
        sums[r] += *(const Floats *)(values + r * columns + i);
      }
    }
    for (int r = 0; r < VECTOR && whole < columns; r++) {
      sums[r] += (Floats)((Lanes) * (const Floats *)(values + (r + 1) * columns - VECTOR) & is_left_over);
    }
    Floats pairs[] = {ADD_PAIRS(sums[0], sums[1]), ADD_PAIRS(sums[2], sums[3]), ADD_PAIRS(sums[4], sums[5]),
                      ADD_PAIRS(sums[6], sums[7])};
    Floats first = ADD_PAIRS(pairs[0], pairs[1]), second = ADD_PAIRS(pairs[2], pairs[3]);
    Floats all = SHUFFLE(first, second, 0, 1, 2, 3, 8, 9, 10, 11) + SHUFFLE(first, second, 4, 5, 6, 7, 12, 13, 14, 15);
    _Pragma("omp simd") for (int r = 0; r < VECTOR; r++) { totals[row + r].real += all[r]; }
  }
  return row;
}

ALWAYS_INLINE void add_rows_of(Total *totals, const float *values, int64_t rows, int columns) {
  _Pragma("omp simd") for (int64_t row = 0; row < rows; row++) {
    float sum = values[row * columns];
    for (int i = 1; i < columns; i++) {
      sum += values[row * columns + i];
    }
    totals[row].real += sum;
  }
}

// For rows shorter than a vector. The compiler can take those apart if it knows their length.
VECTORISED static void add_narrow_rows(Total *totals, const float *values, int64_t rows, int columns) {
  switch (columns) {
  case 2:
    add_rows_of(totals, values, rows, 2);
    break;
  case 3:
    add_rows_of(totals, values, rows, 3);
    break;
  case 4:
    add_rows_of(totals, values, rows, 4);
    break;
  case 5:
    add_rows_of(totals, values, rows, 5);
    break;
  default:
    add_rows_of(totals, values, rows, columns);
  }
}

static void add_rows(const Totals *totals, Total *into, const void *values, int64_t rows, int64_t columns) {
  const Accumulator *accumulator = totals->accumulator;
  int64_t row = 0;
  bool sums_floats = totals->reduction == REDUCE_SUM && totals->type == DTYPE_FLOAT32;
  if (sums_floats && columns < VECTOR) {
    add_narrow_rows(into, values, rows, (int)columns);
    return;
  }
  if (sums_floats && columns < LONG_ROW) {
    row = add_short_rows(into, values, rows, columns);
  } else if (columns < 2 * (int64_t)VECTOR) {
    Chunk turned;
    tile_copy(&(Tile){&turned, totals->type, 1, rows}, &(Tile){(void *)values, totals->type, columns, 1}, columns,
              rows);
    accumulator->columns(into, &turned, columns, rows, rows);
    return;
  }
  for (; row < rows; row++) {
    accumulator->run(&into[row], element_at(values, totals->type, row * columns), columns);
  }
}

// Totals are dense, so reduced dimensions and contiguous ones take turns in their region.
static void accumulate(const Totals *totals, const Region *region, const void *values) {
  int64_t columns = region->size[0], rows = region->size[1];
  for (int64_t plane = 0, count = region_plane_count(region); plane < count; plane++) {
    const void *matrix = element_at(values, totals->type, plane * rows * columns);
    if (region->stride[0] == 0) {
      add_rows(totals, region_plane(region, plane), matrix, rows, columns);
    } else {
      totals->accumulator->columns(region_plane(region, plane), matrix, rows, columns, columns);
    }
  }
}

// For outputs that no other tile adds to.
static void finish_tile(const Totals *totals, const Tiling *tiling, const Box *box, const void *values) {
  Total own[TILE_ELEMENTS];
  ProgramArray array = {own, DTYPE_FLOAT64, {0}};
  Box outputs = *box, from_start = *box;
  outputs.count = 1;
  for (int d = 0; d < tiling->ndim; d++) {
    bool is_kept = totals->output->stride[d] != 0;
    from_start.start[d] = 0;
    array.stride[d] = is_kept ? outputs.count : 0;
    outputs.extent[d] = is_kept ? box->extent[d] : 1;
    outputs.count *= outputs.extent[d];
  }
  Region region;
  if (totals->spans_cell && outputs.count == box->count && totals->scale == 1) { // Combining the tiles has done all.
    region_of(&region, totals->output, tiling, box);
    region_store(&region, values, totals->type);
    return;
  }
  fill_neutral(totals, own, outputs.count);
  region_of(&region, &array, tiling, &from_start);
  accumulate(totals, &region, values);
  for (int64_t i = 0; i < outputs.count && totals->scale != 1; i++) {
    own[i].real *= totals->scale;
  }
  region_of(&region, totals->output, tiling, &outputs);
  region_store(&region, own, DTYPE_FLOAT64);
}

// The same, for the commonest layout.
VECTORISED static void finish_rows(const Totals *totals, const Tiling *tiling, const Box *box, const void *values) {
  Total own[TILE_ELEMENTS];
  int rows = (int)box->count / (int)totals->row_length;
  float *output = totals->output->data;
  for (int d = 0; d < tiling->ndim; d++) {
    output += box->start[d] * totals->output->stride[d];
  }
  for (int row = 0; row < rows; row++) {
    own[row] = totals->accumulator->neutral;
  }
  add_rows(totals, own, values, rows, totals->row_length);
  for (int row = 0; row < rows; row++) {
    output[row] = (float)(own[row].real * totals->scale);
  }
}

VECTORISED static void combine_tiles(float *sums, const float *tiles, int64_t stride, int64_t count, int64_t length) {
  for (; count >= 4; count -= 4, tiles += 4 * stride) {
    _Pragma("omp simd") for (int64_t i = 0; i < length; i++) {
      sums[i] = sums[i] + tiles[i] + tiles[stride + i] + tiles[2 * stride + i] + tiles[3 * stride + i];
    }
  }
  for (; count > 0; count--, tiles += stride) {
    _Pragma("omp simd") for (int64_t i = 0; i < length; i++) { sums[i] += tiles[i]; }
  }
}

void totals_combine_tiles(float *sums, const float *tiles, int64_t stride, int64_t count, int64_t length) {
  combine_tiles(sums, tiles, stride, count, length);
}

void totals_add_tile(const Totals *totals, const Tiling *tiling, const Box *box, const void *values, int64_t slice) {
  if (totals->row_length) {
    finish_rows(totals, tiling, box, values);
    return;
  }
  if (!totals->spans_cells) {
    finish_tile(totals, tiling, box, values);
    return;
  }
  Region region;
  region_of(&region, &totals->all, tiling, box);
  region.data += totals->slicing.count > 1 ? slice * totals->output_count * (int64_t)sizeof(Total) : 0;
  accumulate(totals, &region, values);
}

void totals_finish(const Totals *totals, const Tiling *tiling) {
  if (!totals->spans_cells) {
    return;
  }
  Total *all = totals->all.data;
  accumulator_for(totals->reduction, DTYPE_FLOAT64)
      ->columns(all, all + totals->output_count, totals->slicing.count - 1, totals->output_count, totals->output_count);
  Array output = {.data = totals->output->data, .dtype = totals->output->dtype, .ndim = tiling->ndim};
  bool is_scaled = totals->scale != 1;
  Map map = {is_scaled ? FORMULA_mul : FORMULA_copy,
             DTYPE_FLOAT64,
             &output,
             1 + is_scaled,
             {{.array = {all, DTYPE_FLOAT64, .ndim = tiling->ndim}}, {.number = totals->scale}}};
  for (int d = 0; d < tiling->ndim; d++) {
    output.shape[d] = totals->output->stride[d] != 0 ? tiling->size[d] : 1;
    output.stride[d] = totals->output->stride[d];
    map.inputs[0].array.stride[d] = totals->all.stride[d];
  }
  cpu_map(&map);
}
