// cuDNN's calls for LSTM and GRU, for sequences of one length, and no dropout or projection.
#include <algorithm>

#include "libraries/cudnn_descriptors.h"
#include "libraries/recurrence.h"

using namespace emulator;

struct cudnnDropoutStruct {
  bool is_set;
};

struct cudnnRNNStruct {
  Recurrence shape; // Without steps and batch. It has no gates until it is set.
  cudnnDataType_t type;
  bool takes_padding;
};

struct cudnnRNNDataStruct {
  cudnnDataType_t type;
  cudnnRNNDataLayout_t layout;
  int steps, batch, features;
};

namespace {

// The first double of a reserve space says which call wrote it last. The tape follows.
constexpr double AFTER_FORWARD = 101, AFTER_BACKWARD_DATA = 202;
constexpr int MOST_STEPS = 65535;
constexpr size_t WORK_BYTES = 1024, BUFFER_ALIGNMENT = 16;

size_t weight_bytes_of(const cudnnRNNStruct &network) {
  return network.shape.weight_count() * bytes_of(number_type(network.type));
}

Recurrence with_sequences(const cudnnRNNStruct &network, const cudnnRNNDataStruct &input) {
  Recurrence recurrence = network.shape;
  recurrence.steps = input.steps;
  recurrence.batch = input.batch;
  return recurrence;
}

size_t reserve_bytes_of(const Recurrence &recurrence) { return (1 + recurrence.tape_count()) * sizeof(double); }

// What the three passes have in common, copied for the queue.
struct Pass {
  Recurrence r;
  cudaDataType type;
  cudaStream_t stream;
  void *work;
  double *reserve;

  // A NULL buffer is zeros to read, and is not written.
  Numbers read(const void *data, int64_t count, const char *what) const {
    Numbers numbers(count);
    if (data) {
      require_device_memory(stream, data, count * bytes_of(type), what);
    }
    for (int64_t i = 0; data && i < count; i++) {
      numbers[i] = read_number(data, type, i);
    }
    return numbers;
  }

  void write(void *data, const Numbers &numbers, const char *what) const {
    if (data) {
      require_device_memory(stream, data, numbers.size() * bytes_of(type), what);
    }
    for (size_t i = 0; data && i < numbers.size(); i++) {
      write_number(data, type, (int64_t)i, numbers[i]);
    }
  }

  double *open_tape(double expected, double next, const char *call) const {
    spoil_workspace(stream, work, WORK_BYTES, call);
    require_device_memory(stream, reserve, reserve_bytes_of(r), call);
    if (expected != 0 && reserve[0] != expected) {
      fault("%s needs the reserve space as %s left it", call,
            expected == AFTER_FORWARD ? "cudnnRNNForward in training mode" : "cudnnRNNBackwardData_v8");
    }
    reserve[0] = next;
    return reserve + 1;
  }

  int64_t input_count() const { return r.sequence_count(r.features); }
  int64_t output_count() const { return r.sequence_count(r.directions * r.size); }
};

bool fits(const cudnnRNNStruct &network, const cudnnRNNDataStruct *input, const cudnnRNNDataStruct *output) {
  return network.shape.gates && input && output && input->type == network.type && output->type == network.type &&
         input->layout == output->layout && input->steps == output->steps && input->batch == output->batch &&
         input->features == network.shape.features &&
         output->features == network.shape.directions * network.shape.size &&
         (network.takes_padding || input->layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED);
}

bool is_state(const cudnnTensorStruct *state, const cudnnRNNStruct &network, int batch) {
  return state && state->type == network.type && state->ndim == 3 && state->sizes[0] == network.shape.cells() &&
         state->sizes[1] == batch && state->sizes[2] == network.shape.size && state->is_contiguous();
}

struct Buffer {
  size_t bytes;
  const void *data;
  bool holds(size_t needed) const { return data && bytes >= needed && is_aligned(data, BUFFER_ALIGNMENT); }
};

// Returns false for what the library calls a bad parameter. Inference has no `reserve`.
bool prepare(Pass *pass, cudnnHandle_t handle, const cudnnRNNStruct &network, const cudnnRNNDataStruct *input,
             const cudnnRNNDataStruct *output, const cudnnTensorStruct *hidden, const cudnnTensorStruct *cell,
             Buffer weights, Buffer work, const Buffer *reserve) {
  if (!fits(network, input, output) || !is_state(hidden, network, input->batch) ||
      (network.shape.gates == 4 && !is_state(cell, network, input->batch))) {
    return false;
  }
  *pass = {with_sequences(network, *input), number_type(network.type), stream_of(handle), (void *)work.data,
           reserve ? (double *)reserve->data : nullptr};
  return weights.holds(weight_bytes_of(network)) && work.holds(WORK_BYTES) &&
         (!reserve || reserve->holds(reserve_bytes_of(pass->r)));
}

} // namespace

cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t *dropout) {
  *dropout = new cudnnDropoutStruct{};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t, float probability, void *,
                                        size_t, unsigned long long) {
  dropout->is_set = probability == 0;
  return dropout->is_set ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t *network) {
  *network = new cudnnRNNStruct{};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t network, cudnnRNNAlgo_t, cudnnRNNMode_t cell,
                                       cudnnRNNBiasMode_t, cudnnDirectionMode_t direction, cudnnRNNInputMode_t,
                                       cudnnDataType_t type, cudnnDataType_t precision, cudnnMathType_t math,
                                       int32_t features, int32_t hidden_size, int32_t projection_size, int32_t layers,
                                       cudnnDropoutDescriptor_t dropout, uint32_t flags) {
  if (features < 1 || hidden_size < 1 || layers < 1 || projection_size < 1 || projection_size > hidden_size ||
      !dropout || !dropout->is_set || precision != (type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT)) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  bool has_bfloat16 = cudnnGetVersion() >= 91300 && capability_of(current_device()) >= 80;
  if (projection_size != hidden_size || (type == CUDNN_DATA_DOUBLE && math != CUDNN_DEFAULT_MATH) ||
      (type == CUDNN_DATA_BFLOAT16 && !has_bfloat16)) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  Recurrence shape{cell == CUDNN_LSTM ? 4 : 3,
                   layers,
                   direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
                   features,
                   hidden_size,
                   0,
                   0,
                   type == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH,
                   number_type(type)};
  *network = {shape, type, (flags & CUDNN_RNN_PADDED_IO_ENABLED) != 0};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateRNNDataDescriptor(cudnnRNNDataDescriptor_t *data) {
  *data = new cudnnRNNDataStruct{};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int steps, int batch, int features,
                                        const int lengths[], void *) {
  if (steps < 1 || batch < 1 || features < 1 || !lengths || *std::max_element(lengths, lengths + batch) > steps) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  if (steps > MOST_STEPS || std::count(lengths, lengths + batch, steps) != batch) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  *data = {type, layout, steps, batch, features};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t network, size_t *bytes) {
  if (!network->shape.gates) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  *bytes = weight_bytes_of(*network);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t network, int32_t cell, size_t weight_bytes,
                                      const void *weights, int32_t part, cudnnTensorDescriptor_t matrix_shape,
                                      void **matrix, cudnnTensorDescriptor_t bias_shape, void **bias) {
  const Recurrence &r = network->shape;
  if (cell < 0 || cell >= r.cells() || part < 0 || part >= 2 * r.gates || weight_bytes < weight_bytes_of(*network)) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  int width = r.part_width(cell, part);
  *matrix_shape = {network->type, 3, {1, r.size, width}, {r.size * width, width, 1}};
  *bias_shape = {network->type, 3, {1, r.size, 1}, {r.size, 1, 1}};
  *matrix = (char *)weights + r.matrix_offset(cell, part) * bytes_of(number_type(network->type));
  *bias = (char *)weights + r.bias_offset(cell, part) * bytes_of(number_type(network->type));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t network, cudnnForwardMode_t mode,
                                        cudnnRNNDataDescriptor_t input, size_t *work_bytes, size_t *reserve_bytes) {
  if (!network->shape.gates || input->features != network->shape.features || input->type != network->type) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  *work_bytes = WORK_BYTES;
  *reserve_bytes = mode == CUDNN_FWD_MODE_TRAINING ? reserve_bytes_of(with_sequences(*network, *input)) : 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t network, cudnnForwardMode_t mode,
                              const int32_t[], cudnnRNNDataDescriptor_t input, const void *x,
                              cudnnRNNDataDescriptor_t output, void *y, cudnnTensorDescriptor_t hidden, const void *hx,
                              void *hy, cudnnTensorDescriptor_t cell, const void *cx, void *cy, size_t weight_bytes,
                              const void *weights, size_t work_bytes, void *work, size_t reserve_bytes, void *reserve) {
  Pass pass;
  Buffer kept{reserve_bytes, reserve};
  if (!x || !y ||
      !prepare(&pass, handle, *network, input, output, hidden, cell, {weight_bytes, weights}, {work_bytes, work},
               mode == CUDNN_FWD_MODE_TRAINING ? &kept : nullptr)) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  enqueue(pass.stream, [=] {
    const Recurrence &r = pass.r;
    Numbers sequence = pass.read(x, pass.input_count(), "x"), passing_tape(pass.reserve ? 0 : r.tape_count());
    Numbers hiddens = pass.read(hx, r.state_count(), "hx"), cells = pass.read(cx, r.state_count(), "cx");
    r.forward(sequence, hiddens, cells, pass.read(weights, r.weight_count(), "weightSpace"),
              pass.reserve ? pass.open_tape(0, AFTER_FORWARD, "cudnnRNNForward") : passing_tape.data());
    pass.write(y, sequence, "y");
    pass.write(hy, hiddens, "hy");
    pass.write(r.gates == 4 ? cy : nullptr, cells, "cy");
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t network, const int32_t[],
                                      cudnnRNNDataDescriptor_t output, const void *y, const void *dy,
                                      cudnnRNNDataDescriptor_t input, void *dx, cudnnTensorDescriptor_t hidden,
                                      const void *, const void *dhy, void *dhx, cudnnTensorDescriptor_t cell,
                                      const void *, const void *dcy, void *dcx, size_t weight_bytes,
                                      const void *weights, size_t work_bytes, void *work, size_t reserve_bytes,
                                      void *reserve) {
  Pass pass;
  Buffer kept{reserve_bytes, reserve};
  if (!y || !dy || !dx ||
      !prepare(&pass, handle, *network, input, output, hidden, cell, {weight_bytes, weights}, {work_bytes, work},
               &kept)) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  enqueue(pass.stream, [=] {
    const Recurrence &r = pass.r;
    Numbers sequence = pass.read(dy, pass.output_count(), "dy");
    Numbers hiddens = pass.read(dhy, r.state_count(), "dhy"), cells = pass.read(dcy, r.state_count(), "dcy");
    r.backward(sequence, hiddens, cells, pass.read(weights, r.weight_count(), "weightSpace"),
               pass.open_tape(AFTER_FORWARD, AFTER_BACKWARD_DATA, "cudnnRNNBackwardData_v8"));
    pass.write(dx, sequence, "dx");
    pass.write(dhx, hiddens, "dhx");
    pass.write(r.gates == 4 ? dcx : nullptr, cells, "dcx");
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t network, cudnnWgradMode_t mode,
                                         const int32_t[], cudnnRNNDataDescriptor_t input, const void *x,
                                         cudnnTensorDescriptor_t hidden, const void *hx,
                                         cudnnRNNDataDescriptor_t output, const void *y, size_t weight_bytes,
                                         void *weight_grads, size_t work_bytes, void *work, size_t reserve_bytes,
                                         void *reserve) {
  Pass pass;
  Buffer kept{reserve_bytes, reserve};
  if (!x || !y ||
      !prepare(&pass, handle, *network, input, output, hidden, hidden, {weight_bytes, weight_grads}, {work_bytes, work},
               &kept)) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  if (mode != CUDNN_WGRAD_MODE_ADD) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  enqueue(pass.stream, [=] {
    const Recurrence &r = pass.r;
    Numbers grads = pass.read(weight_grads, r.weight_count(), "dweightSpace");
    r.add_weight_gradients(grads, pass.read(x, pass.input_count(), "x"), pass.read(hx, r.state_count(), "hx"),
                           pass.read(y, pass.output_count(), "y"),
                           pass.open_tape(AFTER_BACKWARD_DATA, AFTER_BACKWARD_DATA, "cudnnRNNBackwardWeights_v8"));
    pass.write(weight_grads, grads, "dweightSpace");
  });
  return CUDNN_STATUS_SUCCESS;
}
