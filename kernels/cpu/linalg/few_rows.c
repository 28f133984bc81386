#include "kernels/cpu/linalg/few_rows.h"

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/elements.h"

enum { MOST_ROWS = 4, LANES = 8, STEP = 2 * LANES, GROUP = 4, BLOCK = 64, HALF_BITS = 16 };

typedef float Floats __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef uint32_t Pairs __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(uint16_t)), may_alias));

typedef struct Product {
  const Array *output, *right;
  const float *left; // In each whole step of a row, the even elements come first. A pair of weights splits likewise.
  const float *bias;
} Product;

bool few_rows_suit(const Array *left, const Array *right) {
  return left->shape[0] == 1 && left->shape[1] <= MOST_ROWS && right->dtype == DTYPE_BFLOAT16 && right->stride[1] == 1;
}

int64_t few_rows_scratch_bytes(const Array *left) { return array_numel(left) * (int64_t)sizeof(float); }

// The columns of the next group are fetched meanwhile.
ALWAYS_INLINE void dot_products(float *results, const float *row, const uint16_t *const *columns, int64_t depth,
                                int64_t ahead) {
  Floats even_sums[GROUP] = {{0}}, odd_sums[GROUP] = {{0}};
  int64_t whole = depth - depth % STEP;
  for (int64_t k = 0; k < whole; k += STEP) {
    Floats even = *(const Floats *)(row + k), odd = *(const Floats *)(row + k + LANES);
#pragma GCC unroll 4
    for (int j = 0; j < GROUP; j++) {
      Pairs pairs = *(const Pairs *)(columns[j] + k);
      __builtin_prefetch(columns[j] + k + ahead);
      even_sums[j] += even * (Floats)(pairs << HALF_BITS);
      odd_sums[j] += odd * (Floats)(pairs & 0xFFFF0000U);
    }
  }
#pragma GCC unroll 4
  for (int j = 0; j < GROUP; j++) {
    Floats sums = even_sums[j] + odd_sums[j];
    results[j] = ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
    for (int64_t k = whole; k < depth; k++) {
      results[j] += row[k] * decode_bfloat16_float(columns[j][k]);
    }
  }
}

MULTIPLY_ADD VECTORISED static void multiply_blocks(void *context, int64_t begin, int64_t end) {
  const Product *product = context;
  const Array *output = product->output, *right = product->right;
  int64_t rows = output->shape[1], depth = right->shape[1], total = right->shape[2];
  for (int64_t first = begin * BLOCK; first < end * BLOCK; first += BLOCK) {
    float results[MOST_ROWS][BLOCK];
    int64_t count = smaller(BLOCK, total - first);
    for (int64_t column = 0; column < count; column += GROUP) {
      const uint16_t *columns[GROUP];
      for (int j = 0; j < GROUP; j++) {
        columns[j] = (const uint16_t *)right->data + smaller(first + column + j, total - 1) * right->stride[2];
      }
      int64_t ahead = first + column + 2 * GROUP <= total ? GROUP * right->stride[2] : 0;
      for (int64_t row = 0; row < rows; row++) {
        dot_products(&results[row][column], product->left + row * depth, columns, depth, ahead);
      }
    }
    for (int64_t row = 0; product->bias && row < rows; row++) {
      for (int64_t column = 0; column < count; column++) {
        results[row][column] += product->bias[first + column];
      }
    }
    Tile target = {element_at(output->data, output->dtype, first), output->dtype, 1, total};
    tile_copy(&target, &(Tile){results, DTYPE_FLOAT32, 1, BLOCK}, rows, count);
  }
}

void matmul_few_rows(const Array *output, const Array *left, const Array *right, const float *bias, void *scratch) {
  int64_t rows = left->shape[1], depth = left->shape[2];
  tile_copy(&(Tile){scratch, DTYPE_FLOAT32, 1, depth},
            &(Tile){left->data, left->dtype, left->stride[2], left->stride[1]}, rows, depth);
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t k = 0; k + STEP <= depth; k += STEP) {
      float *step = (float *)scratch + row * depth + k, sorted[STEP];
      for (int i = 0; i < STEP; i++) {
        sorted[i % 2 * LANES + i / 2] = step[i];
      }
      memcpy(step, sorted, sizeof sorted);
    }
  }
  parallel_for(ceil_div(right->shape[2], BLOCK), parallel_grain(BLOCK * depth), multiply_blocks,
               &(Product){output, right, scratch, bias});
}
