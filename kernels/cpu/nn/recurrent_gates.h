// The elementwise part of one step of an LSTM or a GRU, on contiguous float32 or float64 rows, one for each sequence.
#ifndef DDP_KERNELS_CPU_NN_RECURRENT_GATES_H
#define DDP_KERNELS_CPU_NN_RECURRENT_GATES_H

#include "kernels/array.h"

typedef struct GateStep {
  DType dtype;
  int64_t rows, size;

  // The products with the input and with the previous hidden state, in rows of `size` for each gate. An LSTM has
  // their sum in `gates`, and no `hidden_gates`. Forward leaves in them what backward needs, and backward their
  // gradients.
  void *gates, *hidden_gates;
  const void *input_bias, *hidden_bias;
  const void *previous_hidden, *previous_cell;
  void *hidden, *cell;

  // Forward writes the hidden state here too. Backward reads the gradient of that copy from it.
  void *output;
  int64_t output_stride;

  // For backward: of this step's state, to become those of the previous one, but for the part through its product.
  void *hidden_grad, *cell_grad;
} GateStep;

void lstm_gates(const GateStep *step);
void lstm_gate_gradients(const GateStep *step);
void gru_gates(const GateStep *step);
void gru_gate_gradients(const GateStep *step);

#endif
