// Binary searches. Those of a chunk take each step together, so that their loads overlap and nothing branches.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/ordered.h"

enum { SEARCH_COST = 8 };

typedef struct Search {
  const Array *places, *sorted, *values;
  bool passes_equals;
} Search;

#define DEFINE_SEARCH(T) \
  VECTORISED static void search_##T(int64_t *restrict places, const void *list, int64_t length, const void *sought, \
                                    int64_t count, bool passes_equals) { \
    const T *sorted = list, *values = sought; \
    for (int64_t i = 0; i < count; i++) { \
      places[i] = 1; \
    } \
    for (int64_t candidates = length + 1; candidates > 1; candidates -= candidates / 2) { \
      int64_t half = candidates / 2; \
      for (int64_t i = 0; i < count; i++) { \
        T entry = sorted[places[i] + half - 2]; \
        places[i] += half & -(int64_t)GOES_PAST(values[i], entry, (int)passes_equals); \
      } \
    } \
  }
DEFINE_SEARCH(float)
DEFINE_SEARCH(double)
DEFINE_SEARCH(int64_t)

static void search_range(void *context, int64_t begin, int64_t end) {
  const Search *search = context;
  const Array *sorted = search->sorted, *values = search->values;
  int64_t width = values->shape[1], length = sorted->shape[1];
  DType dtype = sorted->dtype;
  Chunk buffer;
  for (int64_t count = 0; begin < end; begin += count) {
    int64_t row = begin / width, column = begin % width;
    count = smaller(smaller(end - begin, width - column), CHUNK);
    Tile run = tile_of_run(values, row * values->stride[0] + column * values->stride[1], values->stride[1]);
    (dtype == DTYPE_FLOAT32 ? search_float
     : dtype == DTYPE_FLOAT64
         ? search_double
         : search_int64_t)((int64_t *)search->places->data + begin, element_at(sorted->data, dtype, row * length),
                           length, tile_read_run(&run, count, dtype, &buffer), count, search->passes_equals);
  }
}

void cpu_search(const Array *places, const Array *sorted, const Array *values, bool passes_equals) {
  parallel_for(array_numel(values), parallel_grain(SEARCH_COST), search_range,
               &(Search){places, sorted, values, passes_equals});
}
