// A stable sort of each slice, which does less work where only some ranks are wanted.
//
// Elements become integer keys. A few are ranked by comparing all pairs, and more by a radix sort.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/reduce/slices.h"
#include "kernels/math/scalar.h"

// Keys order as unsigned integers in the way that their values should.
typedef struct SortItem {
  uint64_t key;
  int64_t position;
} SortItem;

// Items, and as much spare room.
typedef struct SortList {
  SortItem *items, *spare;
  int64_t count;
} SortList;

typedef struct Sorting {
  const Sort *sort;
  Slices slices;
  int64_t wanted; // The number of ranks.
  int64_t workers;
  SortItem *scratch; // A list for each worker.
} Sorting;

enum { MOST_BY_PAIRS = 64, NARROW_DIGIT = 8, WIDE_DIGIT = 11, FEWEST_FOR_WIDE_DIGITS = 4096, SORT_COST = 16 };

#define KEY_SIGN ((uint64_t)1 << 63)

// Narrow reals get narrow keys, which have fewer digits.
VECTORISED static void make_keys(uint64_t *restrict keys, const void *values, DType dtype, int64_t count,
                                 bool descending) {
  uint64_t flipped = descending ? UINT64_MAX : 0;
  for (int64_t i = 0; dtype == DTYPE_INT64 && i < count; i++) {
    keys[i] = ((const uint64_t *)values)[i] ^ KEY_SIGN ^ flipped;
  }
  for (int64_t i = 0; dtype == DTYPE_FLOAT32 && i < count; i++) {
    float value = ((const float *)values)[i];
    uint32_t bits = value == 0 ? 0 : bits_of_float(value), key = bits & FLOAT_SIGN ? ~bits : bits | FLOAT_SIGN;
    keys[i] = (value != value ? UINT32_MAX : key) ^ flipped;
  }
  for (int64_t i = 0; dtype == DTYPE_FLOAT64 && i < count; i++) {
    double value = ((const double *)values)[i];
    uint64_t bits = value == 0 ? 0 : bits_of_double(value), key = bits & KEY_SIGN ? ~bits : bits | KEY_SIGN;
    keys[i] = (value != value ? UINT64_MAX : key) ^ flipped;
  }
}

static void swap_lists(SortList *list) { *list = (SortList){list->spare, list->items, list->count}; }

VECTORISED static void sort_by_pairs(SortList *list) {
  enum { LANES = 16 };
  int64_t count = list->count, keys[MOST_BY_PAIRS], ranks[MOST_BY_PAIRS];
  for (int64_t i = 0; i < MOST_BY_PAIRS; i++) {
    keys[i] = i < count ? (int64_t)(list->items[i].key ^ KEY_SIGN) : 0;
  }
  for (int64_t first = 0; first < count; first += LANES) {
    int64_t before[LANES] = {0};
    for (int64_t other = 0; other < count; other++) {
#pragma omp simd
      for (int64_t i = 0; i < LANES; i++) {
        int64_t key = keys[first + i];
        before[i] += (keys[other] < key) | ((keys[other] == key) & (other < first + i));
      }
    }
    memcpy(ranks + first, before, sizeof before);
  }
  for (int64_t i = 0; i < count; i++) {
    list->spare[ranks[i]] = list->items[i];
  }
  swap_lists(list);
}

// How many bits the keys have once `least` is taken from them.
static int key_bits(const SortList *list, uint64_t *least) {
  uint64_t low = UINT64_MAX, high = 0;
  for (int64_t i = 0; i < list->count; i++) {
    low = list->items[i].key < low ? list->items[i].key : low;
    high = list->items[i].key > high ? list->items[i].key : high;
  }
  *least = low;
  return high == low ? 0 : 64 - __builtin_clzll(high - low);
}

typedef struct Digit {
  uint64_t least, mask;
  int shift;
} Digit;

ALWAYS_INLINE int64_t digit_of(SortItem item, Digit digit) {
  return (int64_t)((item.key - digit.least) >> digit.shift & digit.mask);
}

static int digit_bits(const SortList *list) { return list->count < FEWEST_FOR_WIDE_DIGITS ? NARROW_DIGIT : WIDE_DIGIT; }

// The rank at which each value of the digit starts, and after them the count.
static void find_starts(SortList list, Digit digit, int64_t *starts) {
  memset(starts, 0, (digit.mask + 2) * sizeof *starts);
  for (int64_t i = 0; i < list.count; i++) {
    starts[digit_of(list.items[i], digit) + 1]++;
  }
  for (uint64_t value = 0, total = 0; value <= digit.mask; value++) {
    starts[value + 1] = (int64_t)(total += (uint64_t)starts[value + 1]);
  }
}

static void sort_list(SortList *list) {
  if (list->count <= MOST_BY_PAIRS) {
    sort_by_pairs(list);
    return;
  }
  int width = digit_bits(list);
  Digit digit = {.mask = (1U << width) - 1};
  int64_t next[(1 << WIDE_DIGIT) + 1];
  for (int bits = key_bits(list, &digit.least); digit.shift < bits; digit.shift += width) {
    const SortList from = *list;
    find_starts(from, digit, next);
    for (int64_t i = 0; i < from.count; i++) {
      from.spare[next[digit_of(from.items[i], digit)]++] = from.items[i];
    }
    swap_lists(list);
  }
}

// Drops the items whose leading digits put them outside the wanted ranks, and returns how many of those came first.
static int64_t drop_unwanted(SortList *list, int64_t first, int64_t wanted) {
  int64_t dropped = 0, starts[(1 << WIDE_DIGIT) + 1];
  for (int64_t before = INT64_MAX; list->count < before && list->count > MOST_BY_PAIRS && list->count > 2 * wanted;) {
    int width = digit_bits(list);
    Digit digit = {.mask = (1U << width) - 1};
    int bits = key_bits(list, &digit.least);
    digit.shift = bits > width ? bits - width : 0;
    find_starts(*list, digit, starts);
    int64_t low = 0, high = 0, kept = 0;
    for (; starts[high + 1] < first - dropped + wanted; high++) {
      low += starts[high + 1] <= first - dropped;
    }
    before = list->count;
    for (int64_t i = 0; i < before; i++) {
      SortItem item = list->items[i];
      list->items[kept] = item;
      kept += (uint64_t)(digit_of(item, digit) - low) <= (uint64_t)(high - low);
    }
    list->count = kept;
    dropped += starts[low];
  }
  return dropped;
}

// A list holds a whole slice, or else twice the items up to the last wanted rank.
static int64_t list_length(const Sort *sort) {
  enum { LEAST_LENGTH = 32, LEAST_SAVING = 4 };
  int64_t length = slice_length(sort->input, sort->dim),
          room = 2 * (sort->first + slice_length(sort->positions, sort->dim));
  room = room < LEAST_LENGTH ? LEAST_LENGTH : room;
  return room <= length / LEAST_SAVING ? room : length;
}

// Whenever the list is full, the items beyond the wanted ranks go, and so does all that would come after them.
static SortList read_items(const Sorting *work, const int64_t *offsets, SortItem *memory) {
  const Slices *slices = &work->slices;
  int64_t room = list_length(work->sort), needed = work->sort->first + work->wanted;
  SortList list = {memory, memory + room, 0};
  DType dtype = dtype_for_arithmetic(work->sort->input->dtype);
  uint64_t last_key = UINT64_MAX, keys[CHUNK];
  Chunk buffer;
  for (int64_t done = 0; done < slices->length; done += CHUNK) {
    int64_t count = smaller(CHUNK, slices->length - done), held = list.count;
    Tile input = slice_from(slices, INPUT, offsets, done);
    make_keys(keys, tile_read_run(&input, count, dtype, &buffer), dtype, count, work->sort->descending);
    for (int64_t i = 0; i < count; i++) {
      if (keys[i] > last_key) {
        continue;
      }
      if (held == room) {
        list.count = held;
        sort_list(&list);
        held = needed;
        last_key = list.items[held - 1].key;
      }
      list.items[held++] = (SortItem){keys[i], done + i};
    }
    list.count = held;
  }
  return list;
}

static void sort_slices(void *context, int64_t first_worker, int64_t end_worker) {
  const Sorting *work = context;
  const Slices *slices = &work->slices;
  int64_t count = loop_count(&slices->starts, 0), share = ceil_div(count, work->workers);
  int64_t first = work->sort->first, wanted = work->wanted, stride = slices->strides[OUTPUT];
  for (int64_t slice = first_worker * share; slice < smaller(end_worker * share, count); slice++) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&slices->starts, 0, slice, offsets);
    SortList list = read_items(work, offsets, work->scratch + 2 * first_worker * list_length(work->sort));
    int64_t skipped = first - drop_unwanted(&list, first, wanted);
    sort_list(&list);
    int64_t *positions = slice_from(slices, OUTPUT, offsets, 0).data;
    for (int64_t i = 0; i < wanted; i++) {
      positions[i * stride] = list.items[skipped + i].position + 1;
    }
  }
}

static int64_t sort_workers(const Sort *sort) {
  int64_t count = array_numel(sort->input), useful = ceil_div(count, PARALLEL_GRAIN / SORT_COST);
  return smaller(smaller(parallel_threads(), useful), count / slice_length(sort->input, sort->dim));
}

int64_t cpu_sort_scratch_bytes(const Sort *sort) {
  return 2 * sort_workers(sort) * list_length(sort) * (int64_t)sizeof(SortItem);
}

void cpu_sort(const Sort *sort, void *scratch) {
  Sorting work = {.sort = sort,
                  .slices.arrays = {sort->input, sort->positions},
                  .wanted = slice_length(sort->positions, sort->dim),
                  .workers = sort_workers(sort),
                  .scratch = scratch};
  plan_slices(&work.slices, 2, sort->dim);
  parallel_for(work.workers, 1, sort_slices, &work);
}
