// The loops of recurrent_gates.c, for the element type T.
#define ROW(field, width) ((T *)step->field + row * (width))

MULTIPLY_ADD VECTORISED static void TYPED(lstm_rows)(void *context, int64_t begin, int64_t end) {
  const GateStep *step = context;
  const T *input_bias = step->input_bias, *hidden_bias = step->hidden_bias;
  for (int64_t row = begin, size = step->size; row < end; row++) {
    T *gates = ROW(gates, 4 * size), *hidden = ROW(hidden, size), *cell = ROW(cell, size);
    T *output = ROW(output, step->output_stride);
    const T *previous = ROW(previous_cell, size);
    for (int gate = 0; gate < 4; gate++) {
      if (gate == 2) {
#pragma omp simd
        for (int64_t j = 2 * size; j < 3 * size; j++) {
          gates[j] = math_tanh(gates[j] + (input_bias[j] + hidden_bias[j]));
        }
      } else {
#pragma omp simd
        for (int64_t j = gate * size; j < (gate + 1) * size; j++) {
          gates[j] = math_sigmoid(gates[j] + (input_bias[j] + hidden_bias[j]));
        }
      }
    }
#pragma omp simd
    for (int64_t j = 0; j < size; j++) {
      T state = gates[size + j] * previous[j] + gates[j] * gates[2 * size + j];
      cell[j] = state;
      hidden[j] = output[j] = gates[3 * size + j] * math_tanh(state);
    }
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(lstm_gradient_rows)(void *context, int64_t begin, int64_t end) {
  const GateStep *step = context;
  for (int64_t row = begin, size = step->size; row < end; row++) {
    T *gates = ROW(gates, 4 * size), *hidden_grad = ROW(hidden_grad, size), *cell_grad = ROW(cell_grad, size);
    const T *cell = ROW(cell, size), *previous = ROW(previous_cell, size),
            *output_grad = ROW(output, step->output_stride);
#pragma omp simd
    for (int64_t j = 0; j < size; j++) {
      T input = gates[j], forget = gates[size + j], candidate = gates[2 * size + j], output = gates[3 * size + j];
      T squashed = math_tanh(cell[j]), grad = hidden_grad[j] + output_grad[j];
      T state_grad = cell_grad[j] + grad * output * (1 - squashed * squashed);
      gates[j] = state_grad * candidate * input * (1 - input);
      gates[size + j] = state_grad * previous[j] * forget * (1 - forget);
      gates[2 * size + j] = state_grad * input * (1 - candidate * candidate);
      gates[3 * size + j] = grad * squashed * output * (1 - output);
      cell_grad[j] = state_grad * forget;
      hidden_grad[j] = 0;
    }
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(gru_rows)(void *context, int64_t begin, int64_t end) {
  const GateStep *step = context;
  const T *input_bias = step->input_bias, *hidden_bias = step->hidden_bias;
  for (int64_t row = begin, size = step->size; row < end; row++) {
    T *gates = ROW(gates, 3 * size), *hidden_gates = ROW(hidden_gates, 3 * size);
    T *hidden = ROW(hidden, size), *output = ROW(output, step->output_stride);
    const T *previous = ROW(previous_hidden, size);
#pragma omp simd
    for (int64_t j = 0; j < 2 * size; j++) {
      gates[j] = math_sigmoid((gates[j] + input_bias[j]) + (hidden_gates[j] + hidden_bias[j]));
    }
#pragma omp simd
    for (int64_t j = 0; j < size; j++) {
      int64_t last = 2 * size + j;
      T recalled = hidden_gates[last] + hidden_bias[last];
      T candidate = math_tanh(gates[last] + input_bias[last] + gates[j] * recalled);
      hidden_gates[last] = recalled;
      gates[last] = candidate;
      hidden[j] = output[j] = candidate + gates[size + j] * (previous[j] - candidate);
    }
  }
}

MULTIPLY_ADD VECTORISED static void TYPED(gru_gradient_rows)(void *context, int64_t begin, int64_t end) {
  const GateStep *step = context;
  for (int64_t row = begin, size = step->size; row < end; row++) {
    T *gates = ROW(gates, 3 * size), *hidden_gates = ROW(hidden_gates, 3 * size), *hidden_grad = ROW(hidden_grad, size);
    const T *previous = ROW(previous_hidden, size), *output_grad = ROW(output, step->output_stride);
#pragma omp simd
    for (int64_t j = 0; j < size; j++) {
      int64_t last = 2 * size + j;
      T reset = gates[j], update = gates[size + j], candidate = gates[last], grad = hidden_grad[j] + output_grad[j];
      T candidate_grad = grad * (1 - update) * (1 - candidate * candidate);
      gates[j] = hidden_gates[j] = candidate_grad * hidden_gates[last] * reset * (1 - reset);
      gates[size + j] = hidden_gates[size + j] = grad * (previous[j] - candidate) * update * (1 - update);
      gates[last] = candidate_grad;
      hidden_gates[last] = candidate_grad * reset;
      hidden_grad[j] = grad * update;
    }
  }
}

#undef ROW
