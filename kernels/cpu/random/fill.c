// The kernels that fill an array from nothing but each element's position: ranges and random draws.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/random/philox.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/random.h"

typedef struct Generator Generator;

struct Generator {
  const Array *output;
  DType arithmetic;
  // May write up to the end of the chunk, beyond `count`.
  void (*fill)(const Generator *self, int64_t first, int64_t count, Chunk *values);
  double a, b;
  double ceiling;
  Distribution distribution;
  RandomDraw draw;
};

// Generating an element costs several times as much as adding two.
enum { CHUNKS_PER_THREAD = 8 };

static void generate_chunks(void *context, int64_t begin, int64_t end) {
  const Generator *generator = context;
  int64_t total = array_numel(generator->output);
  Chunk values;
  DrawPart part = generator->draw.part;
  for (int64_t place = begin * CHUNK, last = smaller(end * CHUNK, total), count = 0; place < last; place += count) {
    // A run may start inside a block of Philox, whose first values are then skipped.
    int64_t position = draw_position(part, place), skipped = position % PHILOX_WORDS;
    count = smaller(CHUNK - skipped, last - place);
    count = part.length ? smaller(count, part.length - place % part.length) : count;
    Tile output = tile_of_run(generator->output, place, 1);
    generator->fill(generator, position - skipped, count + skipped, &values);
    char *kept = (char *)&values + skipped * dtype_size(generator->arithmetic);
    tile_copy(&output, &(Tile){kept, generator->arithmetic, 1, 0}, 1, count);
  }
}

static void generate(Generator *generator) {
  parallel_for(ceil_div(array_numel(generator->output), CHUNK), CHUNKS_PER_THREAD, generate_chunks, generator);
}

VECTORISED static void fill_real_range(const Generator *self, int64_t first, int64_t count, Chunk *values) {
  double start = self->a;
  double step = self->b;
  for (int i = 0; i < (int)count; i++) {
    values->doubles[i] = start + ((double)first + i) * step;
  }
}

VECTORISED static void fill_whole_range(const Generator *self, int64_t first, int64_t count, Chunk *values) {
  int64_t start = encode_int64_double(self->a);
  int64_t step = encode_int64_double(self->b);
  for (int64_t i = 0; i < count; i++) {
    values->integers[i] = math_add(start, math_mul(first + i, step));
  }
}

void cpu_arange(const Array *output, double first, double step) {
  bool is_whole = !dtype_is_real(output->dtype) && first == floor(first) && step == floor(step);
  generate(&(Generator){.output = output,
                        .arithmetic = is_whole ? DTYPE_INT64 : DTYPE_FLOAT64,
                        .fill = is_whole ? fill_whole_range : fill_real_range,
                        .a = first,
                        .b = step});
}

ALWAYS_INLINE void shape_floats(Distribution distribution, const Generator *self, const uint32_t *words, int64_t count,
                                float *values) {
  float a = (float)self->a;
  float b = (float)self->b;
  float ceiling = (float)self->ceiling;
  for (int64_t pair = 0; pair < (count + 1) / 2; pair++) {
    random_pair_float(distribution, a, b, ceiling, words + 2 * pair, values + 2 * pair);
  }
}

VECTORISED static void fill_narrow_draw(const Generator *self, int64_t first, int64_t count, Chunk *values) {
  uint32_t words[CHUNK];
  philox_fill(self->draw, first / PHILOX_WORDS, ceil_div(count, PHILOX_WORDS), words);
  // A constant distribution gives each its own loop.
  if (self->distribution == RANDOM_NORMAL) {
    shape_floats(RANDOM_NORMAL, self, words, count, values->floats);
  } else if (self->distribution == RANDOM_BERNOULLI) {
    shape_floats(RANDOM_BERNOULLI, self, words, count, values->floats);
  } else {
    shape_floats(RANDOM_UNIFORM, self, words, count, values->floats);
  }
}

static void fill_wide_draw(const Generator *self, int64_t first, int64_t count, Chunk *values) {
  uint32_t words[2 * CHUNK];
  philox_fill(self->draw, first / 2, ceil_div(count, 2), words);
  for (int64_t i = 0; i < count; i += 2) {
    const uint32_t *block = words + 2 * i;
    uint64_t pair[] = {join_words(block[0], block[1]), join_words(block[2], block[3])};
    random_pair_double(self->distribution, self->a, self->b, self->ceiling, pair, values->doubles + i);
  }
}

// As random_integer, with a multiplication for the division. Its quotient is at most one too small.
static void fill_integer_draw(const Generator *self, int64_t first, int64_t count, Chunk *values) {
  uint32_t words[2 * CHUNK];
  philox_fill(self->draw, first / 2, ceil_div(count, 2), words);
  int64_t low = encode_int64_double(self->a);
  uint64_t span = (uint64_t)encode_int64_double(self->b) - (uint64_t)low + 1, inverse = span ? UINT64_MAX / span : 0;
  for (int64_t i = 0; i < count; i++) {
    uint64_t word = join_words(words[2 * i], words[2 * i + 1]);
    uint64_t rest = word - (uint64_t)((__uint128_t)word * inverse >> 64) * span;
    values->integers[i] = add_integer(low, (int64_t)(rest >= span ? rest - span : rest));
  }
}

void cpu_random(const Array *output, Distribution distribution, double a, double b, RandomDraw draw) {
  DType arithmetic = random_arithmetic(distribution, output->dtype);
  generate(&(Generator){.output = output,
                        .arithmetic = arithmetic,
                        .fill = arithmetic == DTYPE_FLOAT32 ? fill_narrow_draw
                                : arithmetic == DTYPE_INT64 ? fill_integer_draw
                                                            : fill_wide_draw,
                        .a = a,
                        .b = b,
                        .ceiling = distribution == RANDOM_UNIFORM ? random_uniform_ceiling(output->dtype, a, b) : 0,
                        .distribution = distribution,
                        .draw = draw});
}
