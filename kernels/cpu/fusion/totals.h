// The reductions of a program.
//
// Tiles of a cell that go to the same outputs are first combined element by element, and then added to totals in
// double. The shape alone decides that order, so a sum has the same bits whatever else its program computes, and on any
// number of threads.
#ifndef DDP_KERNELS_CPU_FUSION_TOTALS_H
#define DDP_KERNELS_CPU_FUSION_TOTALS_H

#include "kernels/cpu/fusion/tiling.h"
#include "kernels/cpu/reduce/accumulators.h"

// Cuts the cells into `count` ranges along a dimension, for threads to share.
typedef struct Slicing {
  int dim;
  int64_t count;
} Slicing;

typedef struct Totals {
  const ProgramArray *output;
  Reduction reduction;
  const Accumulator *accumulator;
  DType type;
  double scale;
  bool spans_cell;  // All tiles of a cell go to the same outputs.
  bool spans_cells; // Several cells do, so the totals of all outputs are kept until the end.
  Slicing slicing;  // With too few outputs to share, each of these slices has its own totals. Otherwise one slice.
  int64_t output_count;
  int64_t row_length; // If each row of this length in a tile is all of the next float32 output. Otherwise 0.
  ProgramArray all;   // The first slice's totals.
} Totals;

// It leaves `all.data` to the caller, who must give it totals_bytes and then call totals_start.
void totals_plan(Totals *totals, const Tiling *tiling, const Instruction *instruction, double scale);
int64_t totals_bytes(const Totals *totals);
void totals_start(const Totals *totals);

// Whether threads may share the cells in this way, which must not change any bit.
bool totals_allow(const Totals *totals, Slicing slicing);

// Adds `count` float32 tiles to `sums`, one after another, with fewer stores than a chain makes.
void totals_combine_tiles(float *sums, const float *tiles, int64_t stride, int64_t count, int64_t length);

void totals_add_tile(const Totals *totals, const Tiling *tiling, const Box *box, const void *values, int64_t slice);
void totals_finish(const Totals *totals, const Tiling *tiling);

#endif
