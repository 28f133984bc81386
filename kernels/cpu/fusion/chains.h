// Runs a sequence of float32 additions, multiplications and the like on a few vectors at a time, which stay in the
// processor's registers. Separate loops would spend most of their time storing each result and loading it again.
#ifndef DDP_KERNELS_CPU_FUSION_CHAINS_H
#define DDP_KERNELS_CPU_FUSION_CHAINS_H

#include "kernels/program.h"

enum { CHAIN_BLOCK = 64, MOST_OPERATIONS_OF_INSTRUCTION = 5 };

// A tile of one of the program's values.
typedef struct TileValues {
  char *data;
  int64_t mask; // For offsets. It is 0 if all the elements are equal, and then only the first block need be there.
} TileValues;

// Each has the accumulator, and at most one of the program's values.
typedef struct ChainOperation {
  uint8_t code, value;
} ChainOperation;

// Whether it is a simple formula, a rounding to bfloat16, or a sum, for which it adds the tile to the sum's own value.
bool can_be_chained(const Program *program, int position);

// Writes the operations for these instructions and one that ends them, and returns their number. A value is written to
// its tile only if `is_needed_later`, or if the chain itself cannot keep it in the accumulator.
int chain_compile(ChainOperation *operations, const Program *program, const int *positions, int count,
                  const bool *is_needed_later);

// For the elements from `begin` to `end`, which are multiples of CHAIN_BLOCK.
void chain_run(const ChainOperation *operations, const TileValues *values, int64_t begin, int64_t end);

#endif
