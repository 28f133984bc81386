// Sums of bags of a table's rows, without a copy of the rows.
#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"

// A run of rows is added in the table's type, and the runs in float64.
enum { COLUMNS = 512, RUN = 256 };

typedef struct Bags {
  const Array *sums, *table, *ids, *starts;
  int64_t padding;
} Bags;

#define DEFINE_SUM_BAGS(T) \
  ALWAYS_INLINE void add_run_##T(T *restrict run, const Bags *bags, int64_t first, int64_t end, int64_t column, \
                                 int64_t width) { \
    const int64_t *ids = bags->ids->data; \
    for (int64_t i = first; i < end; i++) { \
      const T *restrict row = (const T *)bags->table->data + (ids[i] - 1) * bags->table->shape[1] + column; \
      for (int64_t k = 0, count = ids[i] == bags->padding ? 0 : width; k < count; k++) { \
        run[k] += row[k]; \
      } \
    } \
  } \
  VECTORISED static void sum_bags_##T(void *context, int64_t first_bag, int64_t end_bag) { \
    const Bags *bags = context; \
    const int64_t *starts = bags->starts->data; \
    int64_t columns = bags->table->shape[1]; \
    for (int64_t bag = first_bag; bag < end_bag; bag++) { \
      int64_t end = bag + 1 < bags->starts->shape[0] ? starts[bag + 1] - 1 : bags->ids->shape[0]; \
      for (int64_t column = 0; column < columns; column += COLUMNS) { \
        int64_t width = smaller(COLUMNS, columns - column); \
        T *run = (T *)bags->sums->data + bag * columns + column; \
        double total[COLUMNS]; \
        memset(total, 0, (size_t)width * sizeof *total); \
        for (int64_t first = starts[bag] - 1; first < end; first += RUN) { \
          memset(run, 0, (size_t)width * sizeof *run); \
          add_run_##T(run, bags, first, smaller(first + RUN, end), column, width); \
          for (int64_t k = 0; k < width; k++) { \
            total[k] += run[k]; \
          } \
        } \
        for (int64_t k = 0; k < width; k++) { \
          run[k] = (T)total[k]; \
        } \
      } \
    } \
  }

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
DEFINE_SUM_BAGS(float)
DEFINE_SUM_BAGS(double)
// NOLINTEND(bugprone-macro-parentheses)

void cpu_sum_bags(const Array *sums, const Array *table, const Array *ids, const Array *starts, int64_t padding) {
  int64_t count = starts->shape[0], grain = parallel_grain((ids->shape[0] / count + 1) * table->shape[1]);
  parallel_for(count, grain, table->dtype == DTYPE_FLOAT32 ? sum_bags_float : sum_bags_double,
               &(Bags){sums, table, ids, starts, padding});
}
