// A stable sort of each slice, which does less work where only some ranks are wanted.
//
// Elements become integer keys. A few are ranked by comparing all pairs, and more by a radix sort. A single rank is
// found by counting digits, with no list of the slice.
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
enum { MOST_BY_INSERTION = 16, SPARE_BITS = 4 };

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

// The keys from `low` to `high`.
typedef struct KeyRange {
  uint64_t low, high;
} KeyRange;

#define NO_KEYS ((KeyRange){UINT64_MAX, 0})

ALWAYS_INLINE KeyRange range_with(KeyRange range, uint64_t key) {
  return (KeyRange){key < range.low ? key : range.low, key > range.high ? key : range.high};
}

// How many bits the keys have once the lowest is taken from them.
static int range_bits(KeyRange range) {
  return range.high == range.low ? 0 : 64 - __builtin_clzll(range.high - range.low);
}

typedef struct Digit {
  uint64_t least, mask;
  int shift;
} Digit;

ALWAYS_INLINE int64_t digit_of(SortItem item, Digit digit) {
  return (int64_t)((item.key - digit.least) >> digit.shift & digit.mask);
}

static int digit_bits(int64_t count) { return count < FEWEST_FOR_WIDE_DIGITS ? NARROW_DIGIT : WIDE_DIGIT; }

// The rank at which each value of the digit starts.
static void find_starts(SortList list, Digit digit, int64_t *starts) {
  memset(starts, 0, (digit.mask + 2) * sizeof *starts);
  for (int64_t i = 0; i < list.count; i++) {
    starts[digit_of(list.items[i], digit) + 1]++;
  }
  for (uint64_t value = 0, total = 0; value <= digit.mask; value++) {
    starts[value + 1] = (int64_t)(total += (uint64_t)starts[value + 1]);
  }
}

static void sort_by_insertion(SortItem *items, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    SortItem item = items[i];
    int64_t place = i;
    for (; place > 0 && items[place - 1].key > item.key; place--) {
      items[place] = items[place - 1];
    }
    items[place] = item;
  }
}

static void sort_list(SortList *list);

// Finishes a list that is in order of its `leading` bits.
static void sort_ties(SortList list, Digit leading) {
  for (int64_t first = 0, end = 1; first < list.count; first = end++) {
    while (end < list.count && digit_of(list.items[end], leading) == digit_of(list.items[first], leading)) {
      end++;
    }
    SortList run = {list.items + first, list.spare + first, end - first};
    if (run.count <= MOST_BY_INSERTION) {
      sort_by_insertion(run.items, run.count);
    } else {
      sort_list(&run);
      memmove(list.items + first, run.items, (size_t)run.count * sizeof *run.items);
    }
  }
}

static void sort_list(SortList *list) {
  if (list->count <= MOST_BY_PAIRS) {
    sort_by_pairs(list);
    return;
  }
  KeyRange range = NO_KEYS;
  for (int64_t i = 0; i < list->count; i++) {
    range = range_with(range, list->items[i].key);
  }
  int width = digit_bits(list->count);
  // Of wide keys, the first few digits tell nearly all items apart.
  int needed = (int)ceil_div(range_bits((KeyRange){0, (uint64_t)list->count}) + SPARE_BITS, width) * width;
  int skipped = range_bits(range) > needed + 2 * width ? range_bits(range) - needed : 0;
  Digit digit = {.least = range.low, .mask = (1U << width) - 1, .shift = skipped};
  int64_t next[(1 << WIDE_DIGIT) + 1];
  for (; digit.shift < range_bits(range); digit.shift += width) {
    const SortList from = *list;
    find_starts(from, digit, next);
    for (int64_t i = 0; i < from.count; i++) {
      from.spare[next[digit_of(from.items[i], digit)]++] = from.items[i];
    }
    swap_lists(list);
  }
  if (skipped) {
    sort_ties(*list, (Digit){.least = range.low, .mask = UINT64_MAX, .shift = skipped});
  }
}

static bool selects_one(const Sort *sort) { return sort->first > 0 && slice_length(sort->positions, sort->dim) == 1; }

// A list holds a whole slice, or twice the items up to the last wanted rank, or the last candidates for a single one.
static int64_t list_length(const Sort *sort) {
  enum { LEAST_LENGTH = 32, LEAST_SAVING = 2 };
  int64_t length = slice_length(sort->input, sort->dim);
  int64_t room = 2 * (sort->first + slice_length(sort->positions, sort->dim));
  room = room < LEAST_LENGTH ? LEAST_LENGTH : room;
  return selects_one(sort) ? smaller(length, MOST_BY_PAIRS) : room <= length / LEAST_SAVING ? room : length;
}

// Goes through the keys of a slice, a chunk at a time.
typedef struct KeyReader {
  const Sorting *work;
  const int64_t *offsets;
  int64_t first, count; // Of the chunk.
  uint64_t keys[CHUNK];
} KeyReader;

// At the end it returns false, and is ready to start again.
static bool next_keys(KeyReader *reader) {
  const Sorting *work = reader->work;
  reader->first += reader->count;
  reader->count = smaller(CHUNK, work->slices.length - reader->first);
  if (reader->count == 0) {
    reader->first = 0;
    return false;
  }
  DType dtype = dtype_for_arithmetic(work->sort->input->dtype);
  Tile input = slice_from(&work->slices, INPUT, reader->offsets, reader->first);
  Chunk buffer;
  make_keys(reader->keys, tile_read_run(&input, reader->count, dtype, &buffer), dtype, reader->count,
            work->sort->descending);
  return true;
}

// Whenever the list is full, the items beyond the `needed` first go, and so does all that would come after them.
static void list_first(KeyReader *reader, SortList *list, int64_t room, int64_t needed) {
  uint64_t last_key = UINT64_MAX;
  int64_t held = 0;
  while (next_keys(reader)) {
    for (int64_t i = 0, count = reader->count, first = reader->first; i < count; i++) {
      if (reader->keys[i] > last_key) {
        continue;
      }
      if (held == room) {
        list->count = held;
        sort_list(list);
        held = needed;
        last_key = list->items[held - 1].key;
      }
      list->items[held++] = (SortItem){reader->keys[i], first + i};
    }
  }
  list->count = held;
}

// Narrows the keys down by their leading digits, until few elements are left or all are equal. `rank` then counts among
// those.
VECTORISED static KeyRange range_around(KeyReader *reader, int64_t *rank) {
  int64_t left = reader->work->slices.length, counts[1 << WIDE_DIGIT];
  KeyRange range = NO_KEYS;
  while (next_keys(reader)) {
    for (int64_t i = 0; i < reader->count; i++) {
      range = range_with(range, reader->keys[i]);
    }
  }
  for (int width = digit_bits(left); left > MOST_BY_PAIRS && range.low < range.high;) {
    int shift = range_bits(range) > width ? range_bits(range) - width : 0;
    uint64_t span = range.high - range.low, digit = 0;
    memset(counts, 0, ((span >> shift) + 1) * sizeof *counts);
    while (next_keys(reader)) {
      for (int64_t i = 0, count = reader->count; i < count; i++) {
        uint64_t offset = reader->keys[i] - range.low;
        if (offset <= span) {
          counts[offset >> shift]++;
        }
      }
    }
    for (; *rank >= counts[digit]; digit++) {
      *rank -= counts[digit];
    }
    left = counts[digit];
    range.low += digit << shift;
    range.high = digit == span >> shift ? range.high : range.low + (((uint64_t)1 << shift) - 1);
  }
  return range;
}

// Lists a few items among which is the one of this rank, and returns its rank among them.
static int64_t list_around(KeyReader *reader, SortList *list, int64_t rank) {
  KeyRange range = range_around(reader, &rank);
  // Equal keys are in order already.
  int64_t skipped = range.low == range.high ? rank : 0, seen = 0;
  while (next_keys(reader)) {
    for (int64_t i = 0; i < reader->count; i++) {
      if (reader->keys[i] - range.low <= range.high - range.low && seen++ >= skipped && list->count < MOST_BY_PAIRS) {
        list->items[list->count++] = (SortItem){reader->keys[i], reader->first + i};
      }
    }
  }
  return rank - skipped;
}

static void sort_slices(void *context, int64_t first_worker, int64_t end_worker) {
  const Sorting *work = context;
  const Slices *slices = &work->slices;
  int64_t count = loop_count(&slices->starts, 0), share = ceil_div(count, work->workers);
  int64_t room = list_length(work->sort), wanted = work->wanted, stride = slices->strides[OUTPUT];
  int64_t offsets[LOOP_MAX_OPERANDS];
  SortItem *memory = work->scratch + 2 * first_worker * room;
  KeyReader reader = {.work = work, .offsets = offsets};
  for (int64_t slice = first_worker * share; slice < smaller(end_worker * share, count); slice++) {
    loop_offsets(&slices->starts, 0, slice, offsets);
    SortList list = {memory, memory + room, 0};
    int64_t first = work->sort->first;
    if (selects_one(work->sort) && slices->length > room) {
      first = list_around(&reader, &list, first);
    } else {
      list_first(&reader, &list, room, first + wanted);
    }
    sort_list(&list);
    int64_t *positions = slice_from(slices, OUTPUT, offsets, 0).data;
    for (int64_t i = 0; i < wanted; i++) {
      positions[i * stride] = list.items[first + i].position + 1;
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
