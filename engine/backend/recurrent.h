// Stacks of LSTM or GRU layers, over whole sequences. Valid as C and as CUDA C++.
//
// All arrays are contiguous, and of one real dtype. With T steps, N sequences, L layers, D directions and H hidden
// units: the input is (T, N, features), the output (T, N, D * H), and a state (L * D, N, H). Gates are in PyTorch's
// order: input, forget, candidate, output for an LSTM, and reset, update, candidate for a GRU.
#ifndef DDP_BACKEND_RECURRENT_H
#define DDP_BACKEND_RECURRENT_H

#include "kernels/array.h"

typedef enum CellKind { CELL_LSTM, CELL_GRU } CellKind;

PORTABLE int cell_gate_count(CellKind kind) { return kind == CELL_LSTM ? 4 : 3; }

// Of one direction of one layer: (gates * H, its input's features), (gates * H, H), and twice (gates * H) or NULL.
enum { INPUT_WEIGHT, HIDDEN_WEIGHT, INPUT_BIAS, HIDDEN_BIAS, CELL_PARAMETER_COUNT };
typedef struct CellParameters {
  const Array *at[CELL_PARAMETER_COUNT];
} CellParameters;

// What enters or leaves the stack, or the gradients of that. A GRU has no `cell`.
typedef struct RecurrentEnd {
  const Array *sequence, *hidden, *cell;
} RecurrentEnd;

typedef struct Recurrence {
  CellKind kind;
  int layers, directions;
  int64_t hidden_size;
  RecurrentEnd first;               // A NULL state is zero.
  const CellParameters *parameters; // Layer by layer, the forward direction first.
  bool is_training;                 // Whether backward may follow.
  void *reserve;                    // What forward leaves for backward.
  int64_t reserve_bytes;
} Recurrence;

typedef struct RecurrentGradients {
  RecurrentEnd last;                // Given. A NULL state is zero.
  RecurrentEnd first;               // To be written, where not NULL.
  const CellParameters *parameters; // To be written, unless it is NULL.
} RecurrentGradients;

typedef struct RecurrentKernels {
  // Whether the kernels take this 16-bit dtype; NULL if they take neither. All take float32 and float64.
  bool (*accepts_16bit)(DType dtype);
  int64_t most_steps; // 0 for any number.

  int64_t (*reserve_bytes)(const Recurrence *recurrence);
  void (*forward)(const RecurrentEnd *last, const Recurrence *recurrence);

  // It spoils the reserve, but not before it has all the memory that it needs.
  void (*backward)(const RecurrentGradients *gradients, const Array *output, const Recurrence *recurrence);
} RecurrentKernels;

#endif
