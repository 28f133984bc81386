// The kernels that go along one whole line of an array at a time: running sums, and sorting.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"
#include "kernels/loop.h"
#include "kernels/math/scalar.h"

enum { INPUT, OUTPUT, POSITIONS, LINE_OPERANDS };

typedef struct Lines {
  const Array *arrays[LINE_OPERANDS];
  int64_t strides[LINE_OPERANDS]; // Along a line.
  Loop starts;
  int64_t length;
  DType wide; // Holds any element exactly.
} Lines;

static int64_t line_length(const Array *array, int dim) { return array->ndim > 0 ? array->shape[dim] : 1; }

static void plan_lines(Lines *lines, int operand_count, int dim) {
  const Array *input = lines->arrays[INPUT];
  const int64_t *strides[LINE_OPERANDS];
  int64_t shape[MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) {
    shape[d] = d == dim ? 1 : input->shape[d];
  }
  for (int k = 0; k < operand_count; k++) {
    strides[k] = lines->arrays[k]->stride;
    lines->strides[k] = input->ndim > 0 ? strides[k][dim] : 0;
  }
  loop_plan(&lines->starts, input->ndim, shape, operand_count, strides, LOOP_MEMORY_ORDER);
  lines->length = line_length(input, dim);
  lines->wide = dtype_is_real(input->dtype) ? DTYPE_FLOAT64 : DTYPE_INT64;
}

static Tile line_from(const Lines *lines, int operand, const int64_t *offsets, int64_t first) {
  int64_t stride = lines->strides[operand];
  return tile_of_run(lines->arrays[operand], offsets[operand] + first * stride, stride);
}

static void sum_lines(void *context, int64_t begin, int64_t end) {
  const Lines *lines = context;
  Chunk chunk;
  Tile buffer = {&chunk, lines->wide, 1, 0};
  for (int64_t line = begin; line < end; line++) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&lines->starts, 0, line, offsets);
    double real_sum = 0;
    int64_t integer_sum = 0;
    for (int64_t done = 0; done < lines->length; done += CHUNK) {
      int64_t count = smaller(CHUNK, lines->length - done);
      Tile input = line_from(lines, INPUT, offsets, done);
      Tile output = line_from(lines, OUTPUT, offsets, done);
      tile_copy(&buffer, &input, 1, count);
      for (int64_t i = 0; i < count; i++) {
        if (lines->wide == DTYPE_FLOAT64) {
          chunk.doubles[i] = real_sum += chunk.doubles[i];
        } else {
          chunk.integers[i] = integer_sum = math_add(integer_sum, chunk.integers[i]);
        }
      }
      tile_copy(&output, &buffer, 1, count);
    }
  }
}

void cpu_cumsum(const Array *output, const Array *input, int dim) {
  Lines lines = {.arrays = {input, output}};
  plan_lines(&lines, 2, dim);
  parallel_for(loop_count(&lines.starts, 0), parallel_grain(lines.length), sum_lines, &lines);
}

// Keys order as unsigned integers in the way that their values should.
typedef struct SortItem {
  uint64_t key;
  int64_t position;
} SortItem;

typedef struct Sort {
  Lines lines;
  bool descending;
  int64_t wanted; // The first so many of each line.
  int64_t workers;
  SortItem *scratch; // Two lines for each worker.
} Sort;

enum { INSERTION_RUN = 8, SORT_COST = 16 };

#define KEY_SIGN ((uint64_t)1 << 63)

ALWAYS_INLINE uint64_t key_of_real(double value) {
  uint64_t bits = value == 0 ? 0 : bits_of_double(value);
  uint64_t key = bits & KEY_SIGN ? ~bits : bits | KEY_SIGN;
  return value != value ? UINT64_MAX : key;
}

// Replaces the values.
VECTORISED static void make_keys(Chunk *chunk, DType dtype, int64_t count, bool descending) {
  uint64_t flipped = descending ? UINT64_MAX : 0;
  for (int64_t i = 0; dtype == DTYPE_INT64 && i < count; i++) {
    chunk->integers[i] = (int64_t)((uint64_t)chunk->integers[i] ^ KEY_SIGN ^ flipped);
  }
  for (int64_t i = 0; dtype != DTYPE_INT64 && i < count; i++) {
    chunk->integers[i] = (int64_t)(key_of_real(chunk->doubles[i]) ^ flipped);
  }
}

static void insertion_sort(SortItem *items, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    SortItem item = items[i];
    int64_t place = i;
    for (; place > 0 && item.key < items[place - 1].key; place--) {
      items[place] = items[place - 1];
    }
    items[place] = item;
  }
}

static void merge(SortItem *merged, const SortItem *items, int64_t middle, int64_t count) {
  int64_t left = 0;
  int64_t right = middle;
  while (left < middle && right < count) {
    bool takes_right = items[right].key < items[left].key;
    *merged++ = items[takes_right ? right : left];
    right += takes_right;
    left += !takes_right;
  }
  memcpy(merged, items + left, (size_t)(middle - left) * sizeof(SortItem));
  memcpy(merged + (middle - left), items + right, (size_t)(count - right) * sizeof(SortItem));
}

// Returns whichever of the two lists ends up sorted.
static const SortItem *merge_sort(SortItem *items, SortItem *spare, int64_t count) {
  for (int64_t first = 0; first < count; first += INSERTION_RUN) {
    insertion_sort(items + first, smaller(INSERTION_RUN, count - first));
  }
  for (int64_t run = INSERTION_RUN; run < count; run *= 2) {
    for (int64_t first = 0; first < count; first += 2 * run) {
      merge(spare + first, items + first, smaller(run, count - first), smaller(2 * run, count - first));
    }
    SortItem *merged = spare;
    spare = items;
    items = merged;
  }
  return items;
}

// Whenever twice the wanted items are held, the later half in order goes, and so does all that would come after it.
static const SortItem *sorted_items(const Sort *sort, const int64_t *offsets, SortItem *items) {
  const Lines *lines = &sort->lines;
  SortItem *spare = items + lines->length;
  int64_t held = 0, room = 2 * sort->wanted;
  uint64_t last_key = UINT64_MAX;
  Chunk chunk;
  for (int64_t done = 0; done < lines->length; done += CHUNK) {
    int64_t count = smaller(CHUNK, lines->length - done);
    Tile input = line_from(lines, INPUT, offsets, done);
    tile_copy(&(Tile){&chunk, lines->wide, 1, 0}, &input, 1, count);
    make_keys(&chunk, lines->wide, count, sort->descending);
    for (int64_t i = 0; i < count; i++) {
      if ((uint64_t)chunk.integers[i] > last_key) {
        continue;
      }
      items[held++] = (SortItem){chunk.integers[i], done + i};
      if (held == room) {
        held = sort->wanted;
        memmove(items, merge_sort(items, spare, room), (size_t)held * sizeof(SortItem));
        last_key = items[held - 1].key;
      }
    }
  }
  return merge_sort(items, spare, held);
}

static void write_items(const Sort *sort, const int64_t *offsets, const SortItem *items) {
  const Lines *lines = &sort->lines;
  const char *input = line_from(lines, INPUT, offsets, 0).data;
  char *values = line_from(lines, OUTPUT, offsets, 0).data;
  int64_t *positions = line_from(lines, POSITIONS, offsets, 0).data;
  int64_t size = dtype_size(lines->arrays[INPUT]->dtype);
  for (int64_t i = 0; i < sort->wanted; i++) {
    positions[i * lines->strides[POSITIONS]] = items[i].position + 1;
    memcpy(values + i * lines->strides[OUTPUT] * size, input + items[i].position * lines->strides[INPUT] * size,
           (size_t)size);
  }
}

static void sort_lines(void *context, int64_t first_worker, int64_t end_worker) {
  const Sort *sort = context;
  const Lines *lines = &sort->lines;
  int64_t count = loop_count(&lines->starts, 0);
  int64_t share = pieces_of(count, sort->workers);
  SortItem *items = sort->scratch + 2 * first_worker * lines->length;
  for (int64_t line = first_worker * share; line < smaller(end_worker * share, count); line++) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&lines->starts, 0, line, offsets);
    write_items(sort, offsets, sorted_items(sort, offsets, items));
  }
}

static int64_t sort_workers(const Array *input, int dim) {
  int64_t useful = pieces_of(array_numel(input), PARALLEL_GRAIN / SORT_COST);
  return smaller(smaller(parallel_threads(), useful), array_numel(input) / line_length(input, dim));
}

int64_t cpu_sort_scratch_bytes(const Array *input, int dim) {
  return 2 * sort_workers(input, dim) * line_length(input, dim) * (int64_t)sizeof(SortItem);
}

void cpu_sort(const Array *values, const Array *positions, const Array *input, int dim, bool descending,
              void *scratch) {
  Sort sort = {.lines.arrays = {input, values, positions},
               .descending = descending,
               .wanted = line_length(positions, dim),
               .workers = sort_workers(input, dim),
               .scratch = scratch};
  plan_lines(&sort.lines, LINE_OPERANDS, dim);
  parallel_for(sort.workers, 1, sort_lines, &sort);
}
