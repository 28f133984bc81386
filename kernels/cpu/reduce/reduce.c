// A reduction makes its outputs in groups of neighbours. Where the reduced elements lie together in memory it
// accumulates runs of them, one output after another; otherwise the group's outputs are columns, accumulated side by
// side.
//
// Threads share the groups or, if there are few, slices of the reduced elements. The shapes alone decide how work is
// cut, so the result is the same for any number of threads.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/reduce/accumulators.h"
#include "kernels/cpu/tile.h"
#include "kernels/loop.h"
#include "kernels/math/scalar.h"

enum { MAX_GROUP = 256, MAX_SLICES = 32, SHORTEST_RUN = 16, FEWEST_COLUMNS = 8 };
enum { INPUT, OUTPUT };

typedef struct ReducePlan {
  const Array *output, *input;
  Reduction reduction;
  double scale;
  DType arithmetic, wide;
  const Accumulator *accumulator;
  Loop kept, reduced;
  int64_t reduced_count;
  bool by_columns;
  int64_t group_size, groups_across;
} ReducePlan;

typedef struct Group {
  const ReducePlan *plan;
  int64_t input_offset, output_offset;
  int64_t size;
  int64_t slice_count;
  Total (*slice_totals)[MAX_GROUP];
} Group;

static void accumulate_columns(const Group *group, int64_t offset, int64_t rows, Total *totals) {
  const ReducePlan *plan = group->plan;
  Tile tile = tile_of_run(plan->input, offset, plan->kept.dims[0].stride[INPUT]);
  tile.row_stride = plan->reduced.dims[0].stride[INPUT];
  Chunk buffer;
  if (tile.dtype != plan->arithmetic || tile.stride != 1) {
    Tile converted = {&buffer, plan->arithmetic, 1, group->size};
    tile_copy(&converted, &tile, rows, group->size);
    tile = converted;
  }
  plan->accumulator->columns(totals, tile.data, rows, group->size, tile.row_stride);
}

static void accumulate_runs(const Group *group, int64_t offset, int64_t count, Total *totals) {
  const ReducePlan *plan = group->plan;
  Chunk buffer;
  for (int64_t i = 0; i < group->size; i++) {
    int64_t start = offset + i * plan->kept.dims[0].stride[INPUT];
    Tile run = tile_of_run(plan->input, start, plan->reduced.dims[0].stride[INPUT]);
    plan->accumulator->run(&totals[i], tile_read_run(&run, count, plan->arithmetic, &buffer), count);
  }
}

// Accumulates the reduced elements from `begin` to `end` of each of the group's outputs.
static void accumulate_range(const Group *group, int64_t begin, int64_t end, Total *totals) {
  const ReducePlan *plan = group->plan;
  const LoopDim *inner = &plan->reduced.dims[0];
  for (int64_t i = 0; i < group->size; i++) {
    totals[i] = plan->accumulator->neutral;
  }
  int64_t longest = plan->by_columns ? CHUNK / (int)group->size : CHUNK;
  if (plan->by_columns && plan->input->dtype == plan->arithmetic && plan->kept.dims[0].stride[INPUT] == 1) {
    longest = inner->size;
  }
  for (int64_t position = begin; position < end;) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&plan->reduced, 0, position, offsets);
    int64_t along = position < inner->size ? position : position % inner->size;
    int64_t count = smaller(smaller(end - position, inner->size - along), longest);
    (plan->by_columns ? accumulate_columns : accumulate_runs)(group, group->input_offset + offsets[INPUT], count,
                                                              totals);
    position += count;
  }
}

static void accumulate_slices(void *context, int64_t begin, int64_t end) {
  const Group *group = context;
  int64_t count = group->plan->reduced_count;
  int64_t length = ceil_div(count, group->slice_count);
  for (int64_t slice = begin; slice < end; slice++) {
    accumulate_range(group, slice * length, smaller((slice + 1) * length, count), group->slice_totals[slice]);
  }
}

// find_T returns where the extreme first occurs in a run, or `count`. It passes over whole blocks that lack it.
#define DEFINE_FINDING(T, member) \
  VECTORISED static int64_t find_##T(const void *run, int64_t count, Total extreme) { \
    enum { BLOCK = 64 }; \
    const T *values = run, wanted = (T)extreme.member; \
    int64_t i = 0; \
    for (; i + BLOCK <= count; i += BLOCK) { \
      int found = 0; \
      _Pragma("omp simd reduction(|:found)") for (int64_t k = i; k < i + BLOCK; k++) { \
        found |= (values[k] == wanted) | (values[k] != values[k]); \
      } \
      if (found) { \
        break; \
      } \
    } \
    while (i < count && values[i] != wanted && values[i] == values[i]) { \
      i++; \
    } \
    return i; \
  }
DEFINE_FINDING(float, real)
DEFINE_FINDING(double, real)
DEFINE_FINDING(int64_t, integer)

static int64_t position_of_extreme(const ReducePlan *plan, int64_t offset, Total extreme) {
  int64_t stride = plan->reduced.dims[0].stride[INPUT];
  Chunk buffer;
  for (int64_t done = 0; done < plan->reduced_count; done += CHUNK) {
    int64_t count = smaller(CHUNK, plan->reduced_count - done);
    Tile run = tile_of_run(plan->input, offset + done * stride, stride);
    int64_t found = (plan->arithmetic == DTYPE_FLOAT32 ? find_float
                     : plan->arithmetic == DTYPE_FLOAT64
                         ? find_double
                         : find_int64_t)(tile_read_run(&run, count, plan->arithmetic, &buffer), count, extreme);
    if (found < count) {
      return done + found + 1;
    }
  }
  return 1;
}

#define DEFINE_MARKING(T, member) \
  VECTORISED static void mark_##T(int64_t *positions, const void *row, const Total *extremes, int64_t count, \
                                  int64_t position) { \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) { \
      T value = ((const T *)row)[i]; \
      positions[i] = ((value == extremes[i].member) | (value != value)) ? position : positions[i]; \
    } \
  }
DEFINE_MARKING(float, real)
DEFINE_MARKING(double, real)
DEFINE_MARKING(int64_t, integer)

// Replaces the extremes of columns by their positions. It goes from the last row up, so that the first one wins.
static void find_in_columns(const Group *group, Total *totals) {
  const ReducePlan *plan = group->plan;
  int64_t positions[MAX_GROUP] = {0};
  Chunk buffer;
  for (int64_t row = plan->reduced_count - 1; row >= 0; row--) {
    int64_t offset = group->input_offset + row * plan->reduced.dims[0].stride[INPUT];
    Tile run = tile_of_run(plan->input, offset, plan->kept.dims[0].stride[INPUT]);
    (plan->arithmetic == DTYPE_FLOAT32   ? mark_float
     : plan->arithmetic == DTYPE_FLOAT64 ? mark_double
                                         : mark_int64_t)(
        positions, tile_read_run(&run, group->size, plan->arithmetic, &buffer), totals, group->size, row + 1);
  }
  for (int64_t i = 0; i < group->size; i++) {
    totals[i].integer = positions[i];
  }
}

static void write_group(const Group *group, Total *totals) {
  const ReducePlan *plan = group->plan;
  const int64_t *strides = plan->kept.dims[0].stride;
  Tile results = {totals, plan->wide, 1, 0};
  if (plan->reduction == REDUCE_ARGMAX || plan->reduction == REDUCE_ARGMIN) {
    if (plan->by_columns) {
      find_in_columns(group, totals);
    }
    for (int64_t i = 0; !plan->by_columns && i < group->size; i++) {
      totals[i].integer = position_of_extreme(plan, group->input_offset + i * strides[INPUT], totals[i]);
    }
    results.dtype = DTYPE_INT64;
  } else if (plan->reduction == REDUCE_SUM && plan->wide == DTYPE_FLOAT64) {
    for (int64_t i = 0; i < group->size; i++) {
      totals[i].real *= plan->scale;
    }
  }
  Tile output = tile_of_run(plan->output, group->output_offset, strides[OUTPUT]);
  tile_copy(&output, &results, 1, group->size);
}

static Group group_at(const ReducePlan *plan, int64_t index) {
  const LoopDim *inner = &plan->kept.dims[0];
  int64_t line = index < plan->groups_across ? 0 : index / plan->groups_across;
  int64_t first = (index - line * plan->groups_across) * plan->group_size;
  int64_t offsets[LOOP_MAX_OPERANDS];
  loop_offsets(&plan->kept, 1, line, offsets);
  return (Group){.plan = plan,
                 .input_offset = offsets[INPUT] + first * inner->stride[INPUT],
                 .output_offset = offsets[OUTPUT] + first * inner->stride[OUTPUT],
                 .size = smaller(plan->group_size, inner->size - first)};
}

static void reduce_groups(void *context, int64_t begin, int64_t end) {
  const ReducePlan *plan = context;
  Total totals[MAX_GROUP];
  for (int64_t index = begin; index < end; index++) {
    Group group = group_at(plan, index);
    accumulate_range(&group, 0, plan->reduced_count, totals);
    write_group(&group, totals);
  }
}

static void reduce_in_slices(const ReducePlan *plan, int64_t index, int64_t slice_count) {
  Total slice_totals[MAX_SLICES][MAX_GROUP];
  Group group = group_at(plan, index);
  group.slice_count = slice_count;
  group.slice_totals = slice_totals;
  parallel_for(slice_count, 1, accumulate_slices, &group);
  accumulator_for(plan->reduction == REDUCE_NANSUM ? REDUCE_SUM : plan->reduction, plan->wide)
      ->columns(slice_totals[0], slice_totals[1], slice_count - 1, group.size, MAX_GROUP);
  write_group(&group, slice_totals[0]);
}

static bool suits_columns(const LoopDim *kept, const LoopDim *reduced) {
  if (kept->size < FEWEST_COLUMNS && reduced->size >= SHORTEST_RUN) {
    return false;
  }
  return kept->size > 1 && (reduced->size < SHORTEST_RUN || kept->stride[INPUT] < reduced->stride[INPUT]);
}

void cpu_reduce(Reduction reduction, const Array *output, const Array *input, double scale) {
  ReducePlan plan;
  plan.output = output;
  plan.input = input;
  plan.reduction = reduction;
  plan.scale = scale;
  plan.arithmetic = dtype_for_arithmetic(reduction_accumulates(reduction) ? output->dtype : input->dtype);
  plan.wide = plan.arithmetic == DTYPE_INT64 ? DTYPE_INT64 : DTYPE_FLOAT64;
  plan.accumulator = accumulator_for(reduction, plan.arithmetic);

  int64_t reduced_shape[MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) {
    reduced_shape[d] = output->shape[d] == 1 ? input->shape[d] : 1;
  }
  const int64_t *strides[] = {[INPUT] = input->stride, [OUTPUT] = output->stride};
  loop_plan(&plan.kept, input->ndim, output->shape, 2, strides, LOOP_MEMORY_ORDER);
  loop_plan(&plan.reduced, input->ndim, reduced_shape, 1, strides, LOOP_MEMORY_ORDER);
  plan.reduced_count = loop_count(&plan.reduced, 0);
  plan.by_columns = suits_columns(&plan.kept.dims[0], &plan.reduced.dims[0]);

  // Runs are read one output after another, so long ones keep to small groups.
  int64_t most =
      plan.by_columns ? MAX_GROUP : smaller(MAX_GROUP, parallel_grain(8 * smaller(plan.reduced_count, PARALLEL_GRAIN)));
  plan.group_size = smaller(plan.kept.dims[0].size, most);
  plan.groups_across = ceil_div(plan.kept.dims[0].size, plan.group_size);
  int64_t group_count = plan.groups_across * loop_count(&plan.kept, 1);
  int64_t group_elements = plan.group_size * plan.reduced_count;
  int64_t slice_count = smaller(MAX_SLICES, group_elements / PARALLEL_GRAIN);
  if (slice_count <= group_count) {
    parallel_for(group_count, parallel_grain(group_elements), reduce_groups, &plan);
    return;
  }
  for (int64_t index = 0; index < group_count; index++) {
    reduce_in_slices(&plan, index, slice_count);
  }
}
