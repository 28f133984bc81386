// A stable merge sort of each slice, which can stop at the first few elements.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/reduce/slices.h"
#include "kernels/math/scalar.h"

// Keys order as unsigned integers in the way that their values should.
typedef struct SortItem {
  uint64_t key;
  int64_t position;
} SortItem;

typedef struct Sort {
  Slices slices;
  bool descending;
  int64_t wanted; // The first so many of each slice.
  int64_t workers;
  SortItem *scratch; // Two lists for each worker.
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

static int64_t list_length(int64_t wanted, int64_t length) { return smaller(2 * wanted, length); }

// Whenever twice the wanted items are held, the later half in order goes, and so does all that would come after it.
static const SortItem *sorted_items(const Sort *sort, const int64_t *offsets, SortItem *items) {
  const Slices *slices = &sort->slices;
  SortItem *spare = items + list_length(sort->wanted, slices->length);
  int64_t held = 0, room = 2 * sort->wanted;
  uint64_t last_key = UINT64_MAX;
  Chunk chunk;
  for (int64_t done = 0; done < slices->length; done += CHUNK) {
    int64_t count = smaller(CHUNK, slices->length - done);
    Tile input = slice_from(slices, INPUT, offsets, done);
    tile_copy(&(Tile){&chunk, slices->wide, 1, 0}, &input, 1, count);
    make_keys(&chunk, slices->wide, count, sort->descending);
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
  const Slices *slices = &sort->slices;
  const char *input = slice_from(slices, INPUT, offsets, 0).data;
  char *values = slice_from(slices, OUTPUT, offsets, 0).data;
  int64_t *positions = slice_from(slices, POSITIONS, offsets, 0).data;
  int64_t size = dtype_size(slices->arrays[INPUT]->dtype);
  for (int64_t i = 0; i < sort->wanted; i++) {
    positions[i * slices->strides[POSITIONS]] = items[i].position + 1;
    memcpy(values + i * slices->strides[OUTPUT] * size, input + items[i].position * slices->strides[INPUT] * size,
           (size_t)size);
  }
}

static void sort_slices(void *context, int64_t first_worker, int64_t end_worker) {
  const Sort *sort = context;
  const Slices *slices = &sort->slices;
  int64_t count = loop_count(&slices->starts, 0);
  int64_t share = ceil_div(count, sort->workers);
  SortItem *items = sort->scratch + 2 * first_worker * list_length(sort->wanted, slices->length);
  for (int64_t slice = first_worker * share; slice < smaller(end_worker * share, count); slice++) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&slices->starts, 0, slice, offsets);
    write_items(sort, offsets, sorted_items(sort, offsets, items));
  }
}

static int64_t sort_workers(const Array *input, int dim) {
  int64_t useful = ceil_div(array_numel(input), PARALLEL_GRAIN / SORT_COST);
  return smaller(smaller(parallel_threads(), useful), array_numel(input) / slice_length(input, dim));
}

int64_t cpu_sort_scratch_bytes(const Array *positions, const Array *input, int dim) {
  return 2 * sort_workers(input, dim) * list_length(slice_length(positions, dim), slice_length(input, dim)) *
         (int64_t)sizeof(SortItem);
}

void cpu_sort(const Array *values, const Array *positions, const Array *input, int dim, bool descending,
              void *scratch) {
  Sort sort = {.slices.arrays = {input, values, positions},
               .descending = descending,
               .wanted = slice_length(positions, dim),
               .workers = sort_workers(input, dim),
               .scratch = scratch};
  plan_slices(&sort.slices, SLICE_OPERANDS, dim);
  parallel_for(sort.workers, 1, sort_slices, &sort);
}
