#include "kernels/cpu/parallel.h"

#include <omp.h>

// OpenMP holds the count, so that oneDNN follows it too.
int parallel_threads(void) { return omp_get_max_threads(); }
void parallel_set_threads(int count) { omp_set_num_threads(count); }
int parallel_thread_index(void) { return omp_get_thread_num(); }

void parallel_split(int64_t count, int64_t grain, RangeFunction function, void *context) {
  int64_t most_parts = grain > 1 ? count / grain : count;
  if (most_parts < 2 || omp_get_max_threads() == 1 || omp_in_parallel()) {
    function(context, 0, count);
    return;
  }
  // The whole team wakes even for fewer parts: a team that changes size has to end and start threads.
#pragma omp parallel
  {
    int64_t parts = omp_get_num_threads() < most_parts ? omp_get_num_threads() : most_parts;
    int64_t part = omp_get_thread_num();
    int64_t longer = count % parts;
    int64_t begin = part * (count / parts) + (part < longer ? part : longer);
    if (part < parts) {
      function(context, begin, begin + count / parts + (part < longer));
    }
  }
}
