// The output is cut into blocks, which threads share. A block copies a narrow panel of the right matrix to the stack,
// and runs down the left matrix with a tile of sums that stays in registers.
#include "kernels/cpu/products.h"

#include <string.h>

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"

enum { TILE_ROWS = 6, PANEL_BYTES = 64, PANEL_DEPTH = 256, BLOCK_ROWS = 16 * TILE_ROWS };

typedef struct Product {
  const Array *output, *left, *right;
  bool accumulate;
  int64_t row_blocks, panels;
} Product;

#define LOOPS "kernels/cpu/products.inc"
#include "kernels/cpu/for_reals.inc"

// Unsigned, so that overflow wraps.
#define T uint64_t
#define TYPED(name) name##_integer
#include LOOPS

void multiply_matrices(const Array *output, const Array *left, const Array *right, bool accumulate) {
  int64_t width = PANEL_BYTES / dtype_size(output->dtype), rows = output->shape[1];
  Product product = {.output = output,
                     .left = left,
                     .right = right,
                     .accumulate = accumulate,
                     .row_blocks = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS,
                     .panels = (output->shape[2] + width - 1) / width};
  RangeFunction blocks = output->dtype == DTYPE_FLOAT32   ? multiply_blocks_float
                         : output->dtype == DTYPE_FLOAT64 ? multiply_blocks_double
                                                          : multiply_blocks_integer;
  parallel_for(output->shape[0] * product.row_blocks * product.panels,
               parallel_grain(smaller(rows, BLOCK_ROWS) * left->shape[2]), blocks, &product);
}
