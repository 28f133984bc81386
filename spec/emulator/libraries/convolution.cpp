#include "libraries/convolution.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace emulator {

namespace {

using Tensor = cudnnTensorStruct;
using Values = std::vector<double>;

// Visits the elements in the order N, H, W, C.
template <typename Visit> void each_element(const Tensor &tensor, Visit visit) {
  int64_t position = 0;
  for (int64_t n = 0; n < tensor.sizes[0]; n++) {
    for (int64_t h = 0; h < tensor.sizes[2]; h++) {
      for (int64_t w = 0; w < tensor.sizes[3]; w++) {
        for (int64_t c = 0; c < tensor.sizes[1]; c++) {
          visit(position++,
                n * tensor.strides[0] + c * tensor.strides[1] + h * tensor.strides[2] + w * tensor.strides[3]);
        }
      }
    }
  }
}

void add_scaled(double *__restrict to, const double *__restrict from, double scale, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    to[i] += scale * from[i];
  }
}

// The products between one input pixel, one tap of the filters, and one output pixel.
void connect(const Convolution &problem, double *pixel, double *tap, double *output) {
  const int *sizes = problem.tensors[FILTER].sizes;
  int64_t channels = sizes[1], per_group = sizes[0] / problem.groups();
  for (int64_t k = 0; k < sizes[0]; k++) {
    double *inputs = pixel + k / per_group * channels, *weights = tap + k * channels * sizes[2] * sizes[3];
    if (problem.result == OUTPUT) {
      output[k] += dot(inputs, weights, channels);
    } else if (problem.result == INPUT) {
      add_scaled(inputs, weights, output[k], channels);
    } else {
      add_scaled(weights, inputs, output[k], channels);
    }
  }
}

void convolve(const Convolution &problem, Values *values) {
  const Tensor &x = problem.tensors[INPUT], &w = problem.tensors[FILTER], &y = problem.tensors[OUTPUT];
  int64_t taps = w.sizes[2] * w.sizes[3], pixels = y.count() / y.sizes[1];
  for (int64_t pixel = 0; pixel < pixels; pixel++) {
    int64_t n = pixel / y.sizes[3] / y.sizes[2], top = pixel / y.sizes[3] % y.sizes[2], left = pixel % y.sizes[3];
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t row = top * problem.stride[0] - problem.padding[0] + tap / w.sizes[3] * problem.dilation[0];
      int64_t column = left * problem.stride[1] - problem.padding[1] + tap % w.sizes[3] * problem.dilation[1];
      if (row >= 0 && row < x.sizes[2] && column >= 0 && column < x.sizes[3]) {
        connect(problem, &values[INPUT][((n * x.sizes[2] + row) * x.sizes[3] + column) * x.sizes[1]],
                &values[FILTER][tap * w.sizes[1]], &values[OUTPUT][pixel * y.sizes[1]]);
      }
    }
  }
}

} // namespace

bool Convolution::has_fitting_shapes() const {
  const Tensor &x = tensors[INPUT], &w = tensors[FILTER], &y = tensors[OUTPUT];
  bool fits = x.sizes[0] == y.sizes[0] && x.sizes[1] % w.sizes[1] == 0 && y.sizes[1] == w.sizes[0] &&
              w.sizes[0] % groups() == 0;
  for (int axis = 0; fits && axis < 2; axis++) {
    int64_t room = x.sizes[2 + axis] + 2 * padding[axis] - (w.sizes[2 + axis] - 1) * dilation[axis];
    fits = padding[axis] >= 0 && stride[axis] > 0 && dilation[axis] > 0 && room > 0 &&
           y.sizes[2 + axis] == (room - 1) / stride[axis] + 1;
  }
  return fits;
}

void Convolution::compute(cudaStream_t stream, void *const *data, Arithmetic arithmetic) const {
  cudaDataType type = number_type(tensors[result].type);
  Values values[OUTPUT + 1];
  for (Role role : {INPUT, FILTER, OUTPUT}) {
    require_device_memory(stream, data[role], tensors[role].bytes(), "a tensor of a convolution");
    values[role].resize(tensors[role].count());
    if (role != result) {
      each_element(tensors[role], [&](int64_t position, int64_t offset) {
        double value = read_number(data[role], type, offset);
        values[role][position] = arithmetic.rounds_inputs ? round_to_tf32(value) : value;
      });
    }
  }
  require_device_memory(stream, data[BIAS], has_bias() ? tensors[BIAS].bytes() : 0, "the bias of a convolution");
  convolve(*this, values);
  Values &results = values[result];
  if (arithmetic.spreads_nan &&
      std::any_of(results.begin(), results.end(), [](double value) { return !std::isfinite(value); })) {
    std::fill(results.begin(), results.end(), NAN);
  }
  each_element(tensors[result], [&](int64_t position, int64_t offset) {
    double bias = has_bias() ? read_number(data[BIAS], type, position % tensors[BIAS].sizes[1]) : 0;
    write_number(data[result], type, offset, arithmetic.factor * results[position] + bias);
  });
}

} // namespace emulator
