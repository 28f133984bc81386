// Scans, with running values in float64 or int64.
//
// Slices that lie side by side in memory advance together, as the columns of a group. Others go one after another.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/reduce/slices.h"
#include "kernels/math/ordered.h"

enum { FEWEST_COLUMNS = 4 };

// Rows lead along the scan, and so have negative strides in a reverse one.
typedef struct Group {
  Tile input, output, extra;
  int64_t rows, columns;
} Group;

typedef void (*ScanLoop)(const Group *group);

#define AT(T, tile, row) ((T *)group->tile.data)[(row)*group->tile.row_stride + column * group->tile.stride]

// `step` takes the element `x` of `row` into `value` and `position`.
#define DEFINE_SCAN(name, T, Wide, has_positions, step) \
  ALWAYS_INLINE void name##_element(const Group *group, int64_t row, int64_t column, Wide *running, int64_t *winner) { \
    Wide x = AT(T, input, row), value = x; \
    int64_t position = 1; \
    if (row > 0) { \
      value = *running; \
      position = (has_positions) ? *winner : 0; \
      step; \
    } \
    AT(T, output, row) = (T)(*running = value); \
    if (has_positions) { \
      AT(int64_t, extra, row) = *winner = position; \
    } \
  } \
  VECTORISED static void name(const Group *given) { \
    Group group = *given; \
    if (group.output.stride == 1 && group.columns >= FEWEST_COLUMNS) { \
      group.output.stride = 1; \
      Wide values[CHUNK]; \
      int64_t positions[CHUNK]; \
      memset(values, 0, (size_t)group.columns * sizeof *values); \
      memset(positions, 0, (size_t)group.columns * sizeof *positions); \
      for (int64_t row = 0; row < group.rows; row++) { \
        for (int64_t column = 0; column < group.columns; column++) { \
          name##_element(&group, row, column, &values[column], &positions[column]); \
        } \
      } \
      return; \
    } \
    for (int64_t column = 0; column < group.columns; column++) { \
      Wide value = 0; \
      int64_t position = 0; \
      name##_element(&group, 0, column, &value, &position); \
      for (int64_t row = 1; row < group.rows; row++) { \
        name##_element(&group, row, column, &value, &position); \
      } \
    } \
  }

#define TAKE_IF(wins) (position = (wins) || x != x ? row + 1 : position, value = (wins) || x != x ? x : value)

#define DEFINE_SCANS(T, Wide) \
  DEFINE_SCAN(sum_##T, T, Wide, false, value = math_add(value, x)) \
  DEFINE_SCAN(product_##T, T, Wide, false, value = math_mul(value, x)) \
  DEFINE_SCAN(largest_##T, T, T, true, TAKE_IF(x >= value)) \
  DEFINE_SCAN(smallest_##T, T, T, true, TAKE_IF(x <= value))
#define DEFINE_REAL_SCANS(T) \
  DEFINE_SCANS(T, double) \
  DEFINE_SCAN(log_sum_exp_##T, T, double, false, value = log_add_exp(value, x)) \
  DEFINE_SCAN(linear_##T, T, double, false, value = x + AT(T, extra, row - 1) * value)
DEFINE_SCANS(int64_t, int64_t)
DEFINE_REAL_SCANS(float)
DEFINE_REAL_SCANS(double)

#define SCANS(T) [SCAN_SUM] = sum_##T, [SCAN_PRODUCT] = product_##T, [SCAN_MAX] = largest_##T, [SCAN_MIN] = smallest_##T
#define REAL_SCANS(T) SCANS(T), [SCAN_LOG_SUM_EXP] = log_sum_exp_##T, [SCAN_LINEAR] = linear_##T

static const ScanLoop loops[DTYPE_COUNT][SCAN_LINEAR + 1] = {
    [DTYPE_INT64] = {SCANS(int64_t)}, [DTYPE_FLOAT32] = {REAL_SCANS(float)}, [DTYPE_FLOAT64] = {REAL_SCANS(double)}};

typedef struct Scanning {
  const Scan *scan;
  Slices slices;
} Scanning;

static Tile tile_at(const Scanning *work, int operand, const int64_t *offsets) {
  const Slices *slices = &work->slices;
  bool is_reverse = work->scan->is_reverse;
  Tile tile =
      slice_from(slices, operand, offsets, is_reverse ? slices->arrays[operand]->shape[work->scan->dim] - 1 : 0);
  tile.row_stride = is_reverse ? -tile.stride : tile.stride;
  tile.stride = slices->starts.dims[0].stride[operand];
  return tile;
}

static void scan_slices(void *context, int64_t begin, int64_t end) {
  const Scanning *work = context;
  const Scan *scan = work->scan;
  int64_t across = work->slices.starts.dims[0].size;
  for (int64_t slice = begin; slice < end;) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&work->slices.starts, 0, slice, offsets);
    Group group = {.input = tile_at(work, INPUT, offsets),
                   .output = tile_at(work, OUTPUT, offsets),
                   .extra = work->slices.arrays[EXTRA] ? tile_at(work, EXTRA, offsets) : (Tile){0},
                   .rows = work->slices.length,
                   .columns = smaller(smaller(end - slice, across - slice % across), CHUNK)};
    loops[scan->input->dtype][scan->kind](&group);
    slice += group.columns;
  }
}

void cpu_scan(const Scan *scan) {
  Scanning work = {scan, {.arrays = {scan->input, scan->output, scan->extra}}};
  plan_slices(&work.slices, scan->extra ? 3 : 2, scan->dim);
  parallel_for(loop_count(&work.slices.starts, 0), parallel_grain(work.slices.length), scan_slices, &work);
}
