// The recursion of connectionist temporal classification (Graves et al., 2006), on logarithms.
//
// A sample's states are its labels with a blank around each. In one frame a path stays in its state, moves to the next,
// or skips one. All start in the first state, before the first frame.
#ifndef DDP_KERNELS_CTC_H
#define DDP_KERNELS_CTC_H

#include "kernels/array.h"

// Stands for the logarithm of 0. Being finite, it makes no NaN in differences.
#define CTC_IMPOSSIBLE (-1e30)

// All arrays are contiguous, and all but `lengths` are of one arithmetic real type.
typedef struct Ctc {
  const Array *emissions; // (T, N, S): the log-probability of each state's label.
  const Array *skips;     // (N, S): 0 where a path may skip into the state, and otherwise CTC_IMPOSSIBLE.
  const Array *lengths;   // (N), int64, from 0 to T.
  const Array *arrivals;  // (T, N, S): the paths into each state, before its emission. Forward writes them.
  const Array
      *totals; // (N, S): the paths that end in each state. Forward writes them; backward is given their gradient.
} Ctc;

#endif
