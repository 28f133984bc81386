// Padding that writes each border while what it repeats is still in the cache.
#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"

// A call of memcpy would cost more than moving one float.
ALWAYS_INLINE void copy_unit(char *to, const char *from, int64_t bytes) {
  if (bytes == sizeof(float)) {
    memcpy(to, from, sizeof(float));
  } else {
    memcpy(to, from, (size_t)bytes);
  }
}

ALWAYS_INLINE void write_borders(const PaddedDim *dim, char *output) {
  int64_t bytes = dim->output_bytes;
  const char *interior = output + dim->borders[0].length * bytes;
  for (int side = 0; side < 2; side++) {
    const PadBorder border = dim->borders[side];
    char *to = output + (side ? (dim->borders[0].length + dim->size) * bytes : 0);
    for (int64_t i = 0; i < border.length; i++) {
      copy_unit(to + i * bytes, interior + (border.first + i * border.step) * bytes, bytes);
    }
  }
}

// Writes `count` adjacent blocks of the dimensions from `d` inwards.
static void write_blocks(const RowPadding *padding, int d, char *output, const char *input, int64_t count) {
  const PaddedDim dim = padding->dims[d];
  int64_t before = dim.borders[0].length, width = (before + dim.size + dim.borders[1].length) * dim.output_bytes;
  for (int64_t block = 0; block < count; block++, output += width, input += dim.size * dim.input_bytes) {
    if (d == padding->ndim - 1) {
      memcpy(output + before * dim.output_bytes, input, (size_t)(dim.size * dim.input_bytes));
    } else {
      write_blocks(padding, d + 1, output + before * dim.output_bytes, input, dim.size);
    }
    write_borders(&dim, output);
  }
}

enum { PATTERN_BYTES = 32 };

// Constant padding writes from start to end. The filler between two rows is one gap, whichever borders it is made of.
typedef struct GapWriter {
  char pattern[PATTERN_BYTES];
  char *written, *end;
} GapWriter;

// It may write past `until`, where a row comes next.
ALWAYS_INLINE void fill_gap(const GapWriter *writer, const char *until) {
  for (char *to = writer->written; to < until; to += PATTERN_BYTES) {
    if (writer->end - to < PATTERN_BYTES) {
      memcpy(to, writer->pattern, (size_t)(until - to));
      return;
    }
    memcpy(to, writer->pattern, PATTERN_BYTES);
  }
}

static void write_rows_and_gaps(const RowPadding *padding, int d, char *output, const char *input, int64_t count,
                                GapWriter *shared) {
  const PaddedDim dim = padding->dims[d];
  int64_t before = dim.borders[0].length, width = (before + dim.size + dim.borders[1].length) * dim.output_bytes;
  int64_t row_bytes = dim.size * dim.input_bytes;
  output += before * dim.output_bytes;
  if (d < padding->ndim - 1) {
    for (int64_t block = 0; block < count; block++) {
      write_rows_and_gaps(padding, d + 1, output + block * width, input + block * row_bytes, dim.size, shared);
    }
    return;
  }
  GapWriter writer = *shared;
  for (int64_t row = 0; row < count; row++) {
    fill_gap(&writer, output + row * width);
    memcpy(output + row * width, input + row * row_bytes, (size_t)row_bytes);
    writer.written = output + row * width + row_bytes;
  }
  shared->written = writer.written;
}

static int64_t block_bytes(const RowPadding *padding) {
  const PaddedDim *dim = padding->dims;
  return (dim->borders[0].length + dim->size + dim->borders[1].length) * dim->output_bytes;
}

static void write_range(void *context, int64_t begin, int64_t end) {
  const RowPadding *padding = context;
  const char *input = (const char *)padding->input + begin * padding->dims[0].size * padding->dims[0].input_bytes;
  char *output = (char *)padding->output + begin * block_bytes(padding);
  if (!padding->filler) {
    write_blocks(padding, 0, output, input, end - begin);
    return;
  }
  GapWriter writer = {.written = output, .end = output + (end - begin) * block_bytes(padding)};
  for (int64_t i = 0; i < PATTERN_BYTES; i += padding->filler_bytes) {
    memcpy(writer.pattern + i, padding->filler, (size_t)padding->filler_bytes);
  }
  write_rows_and_gaps(padding, 0, output, input, end - begin, &writer);
  fill_gap(&writer, writer.end);
}

void cpu_pad_rows(const RowPadding *padding) {
  RowPadding job = *padding;
  parallel_for(job.blocks, parallel_grain(block_bytes(&job) / (int64_t)sizeof(float)), write_range, &job);
}
