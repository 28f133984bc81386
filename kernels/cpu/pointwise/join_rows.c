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

// For rows of a few kilobytes memcpy uses a string instruction, which is slow to start. On AMD's processors it is also
// ten times slower where the two addresses differ by a few bytes within their pages, as rows of unequal widths often
// do.
ALWAYS_INLINE void copy_row(char *restrict to, const char *restrict from, int64_t bytes) {
  enum { VECTOR_BYTES = 32 };
  if (bytes < VECTOR_BYTES) {
    memcpy(to, from, (size_t)bytes);
    return;
  }
  for (int64_t i = 0; i < bytes - VECTOR_BYTES; i += VECTOR_BYTES) {
    memcpy(to + i, from + i, VECTOR_BYTES);
    __asm__("" ::: "memory"); // Or the compiler turns the loop back into one memcpy.
  }
  memcpy(to + bytes - VECTOR_BYTES, from + bytes - VECTOR_BYTES, VECTOR_BYTES);
}

VECTORISED static void join_range(void *context, int64_t begin, int64_t end) {
  const Joining job = *(const Joining *)context;
  char *next = job.output + begin * job.total_width;
  for (int64_t row = begin; row < end; row++) {
    for (int i = 0; i < job.count; next += job.widths[i++]) {
      copy_row(next, (const char *)job.parts[i] + row * job.widths[i], job.widths[i]);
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
