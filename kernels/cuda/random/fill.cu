// The kernels that fill an array from nothing but each element's position: ranges and random draws.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/primitives.h"
#include "kernels/math/random.h"

struct Filling {
  void *data;
  DType dtype;
  int64_t count;
};

static Filling filling_of(const Array *output) { return {output->data, output->dtype, array_numel(output)}; }

template <typename T> static __global__ void fill_range(Filling output, T first, T step) {
  FOR_EACH_IN_GRID(i, output.count) { store_as(output.data, output.dtype, i, math_add(first, math_mul((T)i, step))); }
}

void cuda_arange(const Array *output, double first, double step) {
  Filling filling = filling_of(output);
  unsigned blocks = blocks_for(filling.count);
  if (!dtype_is_real(output->dtype) && first == floor(first) && step == floor(step)) {
    launch(fill_range<int64_t>, blocks, BLOCK_THREADS, 0, filling, encode_int64_double(first),
           encode_int64_double(step));
  } else {
    launch(fill_range<double>, blocks, BLOCK_THREADS, 0, filling, first, step);
  }
}

template <typename T, int COUNT> DEVICE void store_block(Filling output, int64_t block, const T (&values)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    if (block * COUNT + i < output.count) {
      store_as(output.data, output.dtype, block * COUNT + i, values[i]);
    }
  }
}

static __global__ void draw_narrow(Filling output, Distribution distribution, float a, float b, float ceiling,
                                   RandomDraw draw) {
  FOR_EACH_IN_GRID(block, divide_up(output.count, PHILOX_WORDS)) {
    PhiloxBlock bits = philox(draw, block);
    uint32_t words[] = {bits.a, bits.b, bits.c, bits.d};
    Pack<float> values;
    random_pair_float(distribution, a, b, ceiling, words, values.at);
    random_pair_float(distribution, a, b, ceiling, words + 2, values.at + 2);
    if (output.dtype == DTYPE_FLOAT32 && is_aligned(output.data) && (block + 1) * PHILOX_WORDS <= output.count) {
      ((Pack<float> *)output.data)[block] = values;
    } else {
      store_block(output, block, values.at);
    }
  }
}

static __global__ void draw_wide(Filling output, Distribution distribution, double a, double b, double ceiling,
                                 RandomDraw draw) {
  FOR_EACH_IN_GRID(block, divide_up(output.count, 2)) {
    PhiloxBlock bits = philox(draw, block);
    uint64_t words[] = {join_words(bits.a, bits.b), join_words(bits.c, bits.d)};
    if (distribution == RANDOM_INTEGER) {
      int64_t low = encode_int64_double(a), high = encode_int64_double(b);
      int64_t values[] = {random_integer(low, high, words[0]), random_integer(low, high, words[1])};
      store_block(output, block, values);
    } else {
      double values[2];
      random_pair_double(distribution, a, b, ceiling, words, values);
      store_block(output, block, values);
    }
  }
}

// A part of a draw need not start or end with a block, so each element finds its own.
static __global__ void draw_part(Filling output, Distribution distribution, double a, double b, double ceiling,
                                 RandomDraw draw) {
  bool is_narrow = random_arithmetic(distribution, output.dtype) == DTYPE_FLOAT32;
  FOR_EACH_IN_GRID(i, output.count) {
    int64_t position = draw_position(draw.part, i);
    PhiloxBlock bits = philox(draw, position / (is_narrow ? PHILOX_WORDS : 2));
    uint64_t words[] = {join_words(bits.a, bits.b), join_words(bits.c, bits.d)};
    if (is_narrow) {
      uint32_t pair[] = {position & 2 ? bits.c : bits.a, position & 2 ? bits.d : bits.b};
      float values[2];
      random_pair_float(distribution, (float)a, (float)b, (float)ceiling, pair, values);
      store_as(output.data, output.dtype, i, values[position & 1]);
    } else if (distribution == RANDOM_INTEGER) {
      store_as(output.data, output.dtype, i,
               random_integer(encode_int64_double(a), encode_int64_double(b), words[position & 1]));
    } else {
      double values[2];
      random_pair_double(distribution, a, b, ceiling, words, values);
      store_as(output.data, output.dtype, i, values[position & 1]);
    }
  }
}

void cuda_random(const Array *output, Distribution distribution, double a, double b, RandomDraw draw) {
  Filling filling = filling_of(output);
  double ceiling = distribution == RANDOM_UNIFORM ? random_uniform_ceiling(output->dtype, a, b) : 0;
  if (draw.part.length) {
    launch(draw_part, blocks_for(filling.count), BLOCK_THREADS, 0, filling, distribution, a, b, ceiling, draw);
  } else if (random_arithmetic(distribution, output->dtype) == DTYPE_FLOAT32) {
    launch(draw_narrow, blocks_for(filling.count, PHILOX_WORDS * BLOCK_THREADS), BLOCK_THREADS, 0, filling,
           distribution, (float)a, (float)b, (float)ceiling, draw);
  } else {
    launch(draw_wide, blocks_for(filling.count, 2 * BLOCK_THREADS), BLOCK_THREADS, 0, filling, distribution, a, b,
           ceiling, draw);
  }
}
