// Running sums, in float64 or int64.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/reduce/slices.h"
#include "kernels/math/scalar.h"

static void sum_slices(void *context, int64_t begin, int64_t end) {
  const Slices *slices = context;
  Chunk chunk;
  Tile buffer = {&chunk, slices->wide, 1, 0};
  for (int64_t slice = begin; slice < end; slice++) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&slices->starts, 0, slice, offsets);
    double real_sum = 0;
    int64_t integer_sum = 0;
    for (int64_t done = 0; done < slices->length; done += CHUNK) {
      int64_t count = smaller(CHUNK, slices->length - done);
      Tile input = slice_from(slices, INPUT, offsets, done);
      Tile output = slice_from(slices, OUTPUT, offsets, done);
      tile_copy(&buffer, &input, 1, count);
      for (int64_t i = 0; i < count; i++) {
        if (slices->wide == DTYPE_FLOAT64) {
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
  Slices slices = {.arrays = {input, output}};
  plan_slices(&slices, 2, dim);
  parallel_for(loop_count(&slices.starts, 0), parallel_grain(slices.length), sum_slices, &slices);
}
