// Pointwise work goes tile by tile over the two innermost dimensions. An operand whose tile is one contiguous run of
// the arithmetic type is used where it lies, and any other goes through a chunk.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/pointwise/formulas.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"
#include "kernels/loop.h"

// A tile of a transposition is about square, so that it uses whole cache lines on both sides.
enum { TRANSPOSED_SIDE = 32 };

// Without chunks to fill, a run need only be short enough to share between threads.
enum { UNBUFFERED_RUN = 8 * CHUNK };

// Operand 0 is the output.
typedef struct MapPlan {
  Loop loop;
  Tile operands[LOOP_MAX_OPERANDS];
  bool is_in_place[LOOP_MAX_OPERANDS];
  DType arithmetic;
  FormulaLoop formula; // NULL for a copy that tile_copy can do alone.
  int64_t rows, columns;
  int64_t tiles_down, tiles_across;
} MapPlan;

// What an input's chunk holds. A broadcast operand often needs the same tile again.
typedef struct Loaded {
  const void *from;
  int64_t rows, columns;
} Loaded;

typedef struct MapBuffers {
  Chunk chunks[LOOP_MAX_OPERANDS];
  Loaded loaded[LOOP_MAX_OPERANDS];
} MapBuffers;

static void map_tile(const MapPlan *plan, const Tile *tiles, int64_t rows, int64_t columns, MapBuffers *buffers) {
  if (!plan->formula) {
    tile_copy(&tiles[0], &tiles[1], rows, columns);
    return;
  }
  const void *inputs[MAP_MAX_INPUTS] = {NULL};
  for (int k = 1; k < plan->loop.operand_count; k++) {
    Loaded *loaded = &buffers->loaded[k];
    inputs[k - 1] = plan->is_in_place[k] ? tiles[k].data : &buffers->chunks[k];
    if (!plan->is_in_place[k] && (loaded->from != tiles[k].data || loaded->rows < rows || loaded->columns != columns)) {
      tile_copy(&(Tile){&buffers->chunks[k], plan->arithmetic, 1, columns}, &tiles[k], rows, columns);
      *loaded = (Loaded){tiles[k].data, rows, columns};
    }
  }
  plan->formula(plan->is_in_place[0] ? tiles[0].data : &buffers->chunks[0], inputs, rows * columns);
  if (!plan->is_in_place[0]) {
    tile_copy(&tiles[0], &(Tile){&buffers->chunks[0], plan->arithmetic, 1, columns}, rows, columns);
  }
}

static void map_tiles(void *context, int64_t begin, int64_t end) {
  const MapPlan *plan = context;
  const Loop *loop = &plan->loop;
  MapBuffers buffers;
  for (int k = 0; k < LOOP_MAX_OPERANDS; k++) {
    buffers.loaded[k] = (Loaded){NULL, 0, 0};
  }
  int64_t column = 0;
  int64_t row = 0;
  int64_t plane = 0;
  if (begin > 0) {
    column = begin % plan->tiles_across * plan->columns;
    row = begin / plan->tiles_across % plan->tiles_down * plan->rows;
    plane = begin / plan->tiles_across / plan->tiles_down;
  }
  int64_t offsets[LOOP_MAX_OPERANDS];
  loop_offsets(loop, 2, plane, offsets);
  Tile tiles[LOOP_MAX_OPERANDS];
  for (int64_t tile = begin; tile < end; tile++) {
    if (column >= loop->dims[0].size) {
      column = 0;
      row += plan->rows;
    }
    if (row >= loop->dims[1].size) {
      row = 0;
      loop_offsets(loop, 2, ++plane, offsets);
    }
    for (int k = 0; k < loop->operand_count; k++) {
      const Tile *whole = &plan->operands[k];
      int64_t offset = offsets[k] + row * whole->row_stride + column * whole->stride;
      tiles[k] = (Tile){element_at(whole->data, whole->dtype, offset), whole->dtype, whole->stride, whole->row_stride};
    }
    map_tile(plan, tiles, smaller(plan->rows, loop->dims[1].size - row),
             smaller(plan->columns, loop->dims[0].size - column), &buffers);
    column += plan->columns;
  }
}

// If an input is contiguous along another dimension than the output, makes that dimension the tiles' rows.
static bool arrange_transposition(Loop *loop) {
  for (int k = 1; k < loop->operand_count; k++) {
    for (int d = 1; d < loop->ndim && loop->dims[0].stride[k] > 1; d++) {
      if (loop->dims[d].stride[k] == 1) {
        loop_move_dim(loop, d, 1);
        return true;
      }
    }
  }
  return false;
}

static void choose_tile_shape(MapPlan *plan) {
  int64_t widest = CHUNK;
  if (arrange_transposition(&plan->loop)) {
    widest = CHUNK / smaller(plan->loop.dims[1].size, TRANSPOSED_SIDE);
  }
  plan->columns = smaller(plan->loop.dims[0].size, widest);
  plan->rows = plan->loop.ndim < 2 ? 1 : smaller(plan->loop.dims[1].size, CHUNK / (int)plan->columns);
}

// The side that is not of the arithmetic type says how values are converted, as it would with a chunk between.
static bool is_direct_copy(const Map *map, DType from) {
  DType to = map->output->dtype;
  return map->formula == FORMULA_copy &&
         (from == to || from == map->arithmetic || (to == map->arithmetic && dtype_for_arithmetic(from) != from));
}

// Small row-major float32 arrays are the most common call, and planning would cost them more than their work.
static bool map_without_plan(const Map *map) {
  const Array *output = map->output;
  int64_t count = 1;
  bool is_plain = map->arithmetic == DTYPE_FLOAT32 && output->dtype == DTYPE_FLOAT32;
  for (int d = output->ndim - 1; d >= 0; d--) {
    if (output->shape[d] != 1) {
      is_plain &= output->stride[d] == count;
      for (int k = 0; k < map->input_count; k++) {
        is_plain &= !map->inputs[k].array.data || map->inputs[k].array.stride[d] == count;
      }
      count *= output->shape[d];
    }
  }
  if (!is_plain || count > CHUNK) {
    return false;
  }
  const void *inputs[MAP_MAX_INPUTS] = {NULL};
  float constants[MAP_MAX_INPUTS][CHUNK];
  for (int k = 0; k < map->input_count; k++) {
    const MapInput *input = &map->inputs[k];
    if (input->array.data && input->array.dtype != DTYPE_FLOAT32) {
      return false;
    }
    inputs[k] = input->array.data ? input->array.data : constants[k];
    for (int64_t i = 0; i < count && !input->array.data; i++) {
      constants[k][i] = (float)input->number;
    }
  }
  formula_loop(map->formula, DTYPE_FLOAT32)(output->data, inputs, count);
  return true;
}

static void map_with_plan(const Map *map) {
  MapPlan plan;
  union {
    float number;
    double wide_number;
    int64_t integer;
  } constants[MAP_MAX_INPUTS];
  const int64_t *strides[LOOP_MAX_OPERANDS] = {map->output->stride};
  plan.arithmetic = map->arithmetic;
  plan.operands[0] = (Tile){map->output->data, map->output->dtype, 0, 0};
  for (int k = 0; k < map->input_count; k++) {
    const MapInput *input = &map->inputs[k];
    if (input->array.data) {
      plan.operands[k + 1] = (Tile){input->array.data, input->array.dtype, 0, 0};
      strides[k + 1] = input->array.stride;
      continue;
    }
    if (map->arithmetic == DTYPE_FLOAT32) {
      constants[k].number = (float)input->number;
    } else if (map->arithmetic == DTYPE_FLOAT64) {
      constants[k].wide_number = input->number;
    } else {
      constants[k].integer = input->integer;
    }
    plan.operands[k + 1] = (Tile){&constants[k], map->arithmetic, 0, 0};
  }
  plan.formula = is_direct_copy(map, plan.operands[1].dtype) ? NULL : formula_loop(map->formula, map->arithmetic);

  Loop *loop = &plan.loop;
  loop_plan(loop, map->output->ndim, map->output->shape, map->input_count + 1, strides, LOOP_MEMORY_ORDER);
  choose_tile_shape(&plan);
  bool is_buffered = false;
  for (int k = 0; k < loop->operand_count; k++) {
    Tile *operand = &plan.operands[k];
    operand->stride = loop->dims[0].stride[k];
    operand->row_stride = loop->dims[1].stride[k];
    plan.is_in_place[k] =
        operand->dtype == plan.arithmetic && (operand->stride == 1 || loop->ndim == 0) &&
        (plan.rows == 1 || (operand->row_stride == plan.columns && plan.columns == loop->dims[0].size));
    is_buffered |= plan.formula && !plan.is_in_place[k];
  }
  if (!is_buffered && plan.rows == 1) {
    plan.columns = smaller(loop->dims[0].size, UNBUFFERED_RUN);
  }
  plan.tiles_across = ceil_div(loop->dims[0].size, plan.columns);
  plan.tiles_down = ceil_div(loop->dims[1].size, plan.rows);
  int64_t tile_count = plan.tiles_across * plan.tiles_down * loop_count(loop, 2);
  parallel_for(tile_count, tile_count == 1 ? 1 : parallel_grain(plan.rows * plan.columns), map_tiles, &plan);
}

void cpu_map(const Map *map) {
  if (!map_without_plan(map)) {
    map_with_plan(map);
  }
}
