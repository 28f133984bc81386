// The order in which a tile's instructions run, and the registers that hold their values.
//
// All loads come first, and the stores and the ends of reductions last. That leaves the formulas between in few, long
// chains. Instructions are named by their positions in the program.
#ifndef DDP_KERNELS_CPU_FUSION_SCHEDULE_H
#define DDP_KERNELS_CPU_FUSION_SCHEDULE_H

#include "kernels/cpu/fusion/chains.h"
#include "kernels/cpu/fusion/totals.h"
#include "kernels/cpu/pointwise/formulas.h"

// The next tile is asked for in so many parts, spread over the time that the formulas take.
enum { TILE_PARTS = 4 };

typedef struct Positions {
  int count;
  int at[PROGRAM_MAX_INSTRUCTIONS];
} Positions;

// A chain, or one instruction that has a loop of its own.
typedef struct Stage {
  const int *positions;
  int count;
  const ChainOperation *chain; // Or NULL.
  int fetched_parts;           // By its end.
} Stage;

typedef struct Step {
  int own_register; // A reduction combines a cell's tiles there.
  int direct_store; // The STORE whose memory can take the place of that register, or 0.
  bool needs_all;   // More than chains read it, so even a tile of equal elements must be whole.
  FormulaLoop loop; // Of a formula, or of a reduction that combines tiles.
} Step;

typedef struct Schedule {
  Positions numbers, moves; // Moves are loads and stores.
  Positions work;           // Formulas, conversions, and reductions that combine tiles.
  Positions reductions;
  int register_count, stage_count;
  int64_t cost; // Of the work, in the units of formula_cost.
  Step steps[PROGRAM_MAX_INSTRUCTIONS];
  Stage stages[PROGRAM_MAX_INSTRUCTIONS];
  ChainOperation operations[PROGRAM_MAX_INSTRUCTIONS * (MOST_OPERATIONS_OF_INSTRUCTION + 1)];
} Schedule;

// For the chosen outputs and what they need. `totals` has an entry for each reduction.
void schedule_plan(Schedule *schedule, const Program *program, const bool *is_chosen, Totals *const *totals);

#endif
