// Concatenation that writes its result from start to end, which a copy of one part after another cannot.
#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"

typedef struct Joining {
  char *output;
  const void *const *parts;
  const int64_t *widths;
  int count;
  int64_t total_width;
} Joining;

static void join_range(void *context, int64_t begin, int64_t end) {
  const Joining job = *(const Joining *)context;
  char *next = job.output + begin * job.total_width;
  for (int64_t row = begin; row < end; row++) {
    for (int i = 0; i < job.count; next += job.widths[i++]) {
      memcpy(next, (const char *)job.parts[i] + row * job.widths[i], (size_t)job.widths[i]);
    }
  }
}

void cpu_join_rows(void *output, const void *const *parts, const int64_t *widths, int count, int64_t rows) {
  Joining job = {output, parts, widths, count, 0};
  for (int i = 0; i < count; i++) {
    job.total_width += widths[i];
  }
  parallel_for(rows, parallel_grain(job.total_width / (int64_t)sizeof(float)), join_range, &job);
}
