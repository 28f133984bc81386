#include "libraries/recurrence.h"

#include <algorithm>
#include <cmath>

#include "libraries/numbers.h"

namespace emulator {

int64_t Recurrence::matrix_offset(int cell, int part) const {
  int64_t offset = 0;
  for (int earlier = 0; earlier < cell * 2 * gates + part; earlier++) {
    offset += (int64_t)size * part_width(earlier / (2 * gates), earlier % (2 * gates));
  }
  return offset;
}

int64_t Recurrence::bias_offset(int cell, int part) const {
  return matrix_offset(cells(), 0) + (int64_t)(cell * 2 * gates + part) * size;
}

namespace {

// One step of one sequence in one cell. Backward replaces the sums of the parts with their gradients.
struct Record {
  double *sums, *hidden, *cell, *input;
  int64_t row, state;
  int output_column;
};

int64_t record_count(const Recurrence &r) {
  return (2 * r.gates + 2) * r.size + std::max(r.features, r.directions * r.size);
}

Record record_at(const Recurrence &r, double *tape, int cell, int done, int sequence) {
  int step = cell % r.directions ? r.steps - 1 - done : done;
  int64_t row = (int64_t)step * r.batch + sequence;
  double *sums = tape + (cell * r.sequence_count(1) + row) * record_count(r), *hidden = sums + 2 * r.gates * r.size;
  return {sums,
          hidden,
          hidden + r.size,
          hidden + 2 * r.size,
          row,
          ((int64_t)cell * r.batch + sequence) * r.size,
          cell % r.directions * r.size};
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// The gates of one unit. Only a GRU's new gate treats its two sums apart.
struct Unit {
  double gate[4], recalled, cell, hidden;
};

Unit unit_of(const Recurrence &r, const Record &record, int j) {
  auto from_input = [&](int gate) { return record.sums[gate * r.size + j]; };
  auto from_hidden = [&](int gate) { return record.sums[(r.gates + gate) * r.size + j]; };
  Unit unit{};
  for (int gate = 0; gate < r.gates; gate++) {
    unit.gate[gate] = sigmoid(from_input(gate) + from_hidden(gate));
  }
  unit.recalled = from_hidden(2);
  if (r.gates == 4) {
    unit.gate[2] = std::tanh(from_input(2) + unit.recalled);
    unit.cell = unit.gate[1] * record.cell[j] + unit.gate[0] * unit.gate[2];
    unit.hidden = unit.gate[3] * std::tanh(unit.cell);
  } else {
    unit.gate[2] = std::tanh(from_input(2) + unit.gate[0] * unit.recalled);
    unit.hidden = (1 - unit.gate[1]) * unit.gate[2] + unit.gate[1] * record.hidden[j];
  }
  return unit;
}

void sum_parts(const Recurrence &r, int cell, const Record &record, const Numbers &weights) {
  for (int part = 0; part < 2 * r.gates; part++) {
    int width = r.part_width(cell, part);
    const double *source = part < r.gates ? record.input : record.hidden;
    const double *matrix = &weights[r.matrix_offset(cell, part)], *bias = &weights[r.bias_offset(cell, part)];
    Numbers factors(source, source + width);
    if (r.rounds_to_tf32) {
      std::transform(factors.begin(), factors.end(), factors.begin(), round_to_tf32);
    }
    for (int j = 0; j < r.size; j++) {
      record.sums[part * r.size + j] = bias[j] + dot(matrix + (int64_t)j * width, factors.data(), width);
    }
  }
}

void differentiate_unit(const Recurrence &r, const Record &record, int j, double &hidden_grad, double &cell_grad) {
  Unit unit = unit_of(r, record, j);
  double grads[4] = {};
  if (r.gates == 4) {
    double squashed = std::tanh(unit.cell), total = cell_grad + hidden_grad * unit.gate[3] * (1 - squashed * squashed);
    grads[0] = total * unit.gate[2];
    grads[1] = total * record.cell[j];
    grads[2] = total * unit.gate[0] * (1 - unit.gate[2] * unit.gate[2]);
    grads[3] = hidden_grad * squashed;
    cell_grad = total * unit.gate[1];
    hidden_grad = 0;
  } else {
    grads[2] = hidden_grad * (1 - unit.gate[1]) * (1 - unit.gate[2] * unit.gate[2]);
    grads[1] = hidden_grad * (record.hidden[j] - unit.gate[2]);
    grads[0] = grads[2] * unit.recalled;
    hidden_grad *= unit.gate[1];
  }
  for (int gate = 0; gate < r.gates; gate++) {
    double grad = gate == 2 ? grads[2] : grads[gate] * unit.gate[gate] * (1 - unit.gate[gate]);
    record.sums[gate * r.size + j] = grad;
    record.sums[(r.gates + gate) * r.size + j] = r.gates == 3 && gate == 2 ? grad * unit.gate[0] : grad;
  }
}

void add_scaled(double *sum, double factor, const double *values, int count) {
  for (int i = 0; i < count; i++) {
    sum[i] += factor * values[i];
  }
}

} // namespace

int64_t Recurrence::tape_count() const { return cells() * sequence_count(1) * record_count(*this); }

void Recurrence::forward(Numbers &sequence, Numbers &hidden, Numbers &cell, const Numbers &weights,
                         double *tape) const {
  Numbers output(sequence_count(directions * size));
  for (int index = 0; index < cells(); index++) {
    for (int turn = 0; turn < steps * batch; turn++) {
      Record record = record_at(*this, tape, index, turn / batch, turn % batch);
      std::copy_n(&sequence[record.row * input_width(index)], input_width(index), record.input);
      std::copy_n(&hidden[record.state], size, record.hidden);
      std::copy_n(&cell[record.state], size, record.cell);
      sum_parts(*this, index, record, weights);
      for (int j = 0; j < size; j++) {
        Unit unit = unit_of(*this, record, j);
        cell[record.state + j] = round_to(state_type, unit.cell);
        hidden[record.state + j] = output[record.row * directions * size + record.output_column + j] =
            round_to(state_type, unit.hidden);
      }
    }
    if (index % directions == directions - 1) {
      sequence = output;
    }
  }
}

void Recurrence::backward(Numbers &sequence, Numbers &hidden, Numbers &cell, const Numbers &weights,
                          double *tape) const {
  Numbers input_grad;
  for (int index = cells() - 1; index >= 0; index--) {
    input_grad.resize(sequence_count(input_width(index)));
    for (int turn = steps * batch - 1; turn >= 0; turn--) {
      Record record = record_at(*this, tape, index, turn / batch, turn % batch);
      for (int j = 0; j < size; j++) {
        hidden[record.state + j] += sequence[record.row * directions * size + record.output_column + j];
        differentiate_unit(*this, record, j, hidden[record.state + j], cell[record.state + j]);
      }
      for (int part = 0; part < 2 * gates; part++) {
        int width = part_width(index, part);
        double *grad = part < gates ? &input_grad[record.row * width] : &hidden[record.state];
        const double *matrix = &weights[matrix_offset(index, part)];
        for (int j = 0; j < size; j++) {
          add_scaled(grad, record.sums[part * size + j], matrix + (int64_t)j * width, width);
        }
      }
    }
    if (index % directions == 0) {
      sequence.swap(input_grad);
      input_grad.clear();
    }
  }
}

// Like the library, it takes from its arguments what they hold, and only the rest from the tape.
void Recurrence::add_weight_gradients(Numbers &grads, const Numbers &input, const Numbers &hidden,
                                      const Numbers &output, double *tape) const {
  for (int index = 0; index < cells(); index++) {
    for (int turn = 0; turn < steps * batch; turn++) {
      Record record = record_at(*this, tape, index, turn / batch, turn % batch);
      const double *previous = turn < batch ? &hidden[record.state] : record.hidden;
      if (turn >= batch && index >= cells() - directions) {
        int64_t row = record_at(*this, tape, index, turn / batch - 1, turn % batch).row;
        previous = &output[row * directions * size + record.output_column];
      }
      const double *given = index < directions ? &input[record.row * features] : record.input;
      for (int part = 0; part < 2 * gates; part++) {
        int width = part_width(index, part);
        double *matrix = &grads[matrix_offset(index, part)];
        add_scaled(&grads[bias_offset(index, part)], 1, record.sums + part * size, size);
        for (int j = 0; j < size; j++) {
          add_scaled(matrix + (int64_t)j * width, record.sums[part * size + j], part < gates ? given : previous, width);
        }
      }
    }
  }
}

} // namespace emulator
