// The arithmetic of the stand-in for cuDNN's LSTM and GRU, in double and one sequence at a time.
//
// A "cell" is one direction of one layer. Its "parts" are the gates of the input, and then those of the hidden state.
#ifndef DDP_EMULATOR_LIBRARIES_RECURRENCE_H
#define DDP_EMULATOR_LIBRARIES_RECURRENCE_H

#include <cstdint>
#include <vector>

#include "cuda_runtime_api.h"

namespace emulator {

using Numbers = std::vector<double>;

struct Recurrence {
  int gates, layers, directions, features, size, steps, batch;
  bool rounds_to_tf32;
  cudaDataType state_type; // What the states are rounded to at each step.

  int cells() const { return layers * directions; }
  int input_width(int cell) const { return cell < directions ? features : directions * size; }
  int part_width(int cell, int part) const { return part < gates ? input_width(cell) : size; }
  int64_t state_count() const { return (int64_t)cells() * batch * size; }
  int64_t sequence_count(int width) const { return (int64_t)steps * batch * width; }

  // In elements of the weight space, which holds all matrices and then all biases.
  int64_t matrix_offset(int cell, int part) const;
  int64_t bias_offset(int cell, int part) const;
  int64_t weight_count() const { return bias_offset(cells(), 0); }

  // The doubles that the passes leave for each other.
  int64_t tape_count() const;

  // Each turns a sequence and two states, or their gradients, into those at the other end.
  void forward(Numbers &sequence, Numbers &hidden, Numbers &cell, const Numbers &weights, double *tape) const;
  void backward(Numbers &sequence, Numbers &hidden, Numbers &cell, const Numbers &weights, double *tape) const;
  void add_weight_gradients(Numbers &grads, const Numbers &input, const Numbers &hidden, const Numbers &output,
                            double *tape) const;
};

} // namespace emulator

#endif
