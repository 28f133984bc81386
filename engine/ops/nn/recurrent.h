// What the recurrent operators share: their first arguments.
#ifndef DDP_OPS_NN_RECURRENT_H
#define DDP_OPS_NN_RECURRENT_H

#include "backend/recurrent.h"
#include "dispatch/operator.h"

enum { INPUT, HIDDEN, CELL, WEIGHTS, KIND, LAYERS, BIDIRECTIONAL, STACK_ARGUMENT_COUNT };

// The kinds after those of CellKind, which no back end has kernels for.
enum { CELL_TANH = CELL_GRU + 1, CELL_RELU };

#define STACK_SIGNATURE \
  "Tensor input, Tensor? hidden, Tensor? cell, Tensors weights, {LSTM|GRU|RNN_TANH|RNN_RELU} kind, Int num_layers, " \
  "Bool bidirectional"

// Each is (layers * directions, N, H). NULL stands for zeros, and only an LSTM has a `cell`.
typedef struct State {
  Tensor *hidden, *cell;
} State;

static inline int directions_of(const Value *args) { return args[BIDIRECTIONAL].integer ? 2 : 1; }
static inline int cell_count(const Value *args) { return (int)args[LAYERS].integer * directions_of(args); }
static inline int weights_per_cell(const Value *args) { return args[WEIGHTS].count / cell_count(args); }
static inline int64_t hidden_size_of(const Value *args) { return args[WEIGHTS].tensors[HIDDEN_WEIGHT]->shape[1]; }
static inline Tensor **new_list(int64_t count) { return pool_allocate((size_t)count, sizeof(Tensor *)); }

static inline Tensor *joined(Tensor **tensors, int count, int dim) {
  return count == 1 ? tensors[0] : OP(cat, ((Tensors){tensors, count}), dim);
}

#endif
