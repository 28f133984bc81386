// LSTM and GRU by cuDNN, all layers in one call.
//
// cuDNN wants all weights in one buffer of its own layout. Forward copies them to the start of the reserve, which costs
// little beside a sequence, and so parameters stay separate tensors. cuDNN's own reserve space follows them.
#include "backend/recurrent.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/families.h"
#include "backend/cuda/libraries.h"

enum { MAX_GATES = 4, BUFFER_ALIGNMENT = 256, MOST_STEPS = 65535, FIRST_CUDNN_WITH_BFLOAT16 = 91300 };

// All ints, so that it has no padding and can be compared whole.
typedef struct Settings {
  int kind, layers, directions, features, hidden_size, dtype, math;
} Settings;

// Where each gate's part of each parameter of one cell lies in cuDNN's buffer, in bytes.
typedef struct CellLayout {
  int64_t offsets[CELL_PARAMETER_COUNT][MAX_GATES];
} CellLayout;

typedef struct Network {
  struct Network *next;
  Settings settings;
  cudnnDropoutDescriptor_t no_dropout;
  cudnnRNNDescriptor_t descriptor;
  size_t weight_bytes; // 0 until the descriptor is set.

  // For the sequences of the latest call. cuDNN has read a descriptor by the time that a call returns.
  int steps, batch;
  cudnnRNNDataDescriptor_t input, output;
  cudnnTensorDescriptor_t state;

  bool has_layout;
  CellLayout layout[];
} Network;

static int as_int(int64_t size) {
  if (size > INT32_MAX) {
    cuda_fail("a size of %" PRId64 " is beyond cuDNN's limit of 2^31 - 1; use shorter sequences or smaller batches",
              size);
  }
  return (int)size;
}

static cudnnDataType_t data_type(const Network *network) { return cuda_cudnn_type((DType)network->settings.dtype); }

static cudnnMathType_t math_for(DType dtype) {
  if (dtype == DTYPE_FLOAT32) {
    return cuda_allows_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH; // Even the default rounds to TF32.
  }
  return dtype == DTYPE_FLOAT64 ? CUDNN_DEFAULT_MATH : CUDNN_TENSOR_OP_MATH;
}

static int cell_count(const Settings *settings) { return settings->layers * settings->directions; }

// ---- Descriptors ----

// Biases are always there, and zero for layers without.
static void describe_network(Network *network) {
  const Settings *settings = &network->settings;
  CUDNN_CHECK(cudnnCreateDropoutDescriptor(&network->no_dropout));
  CUDNN_CHECK(cudnnSetDropoutDescriptor(network->no_dropout, cuda_cudnn(), 0, NULL, 0, 0));
  CUDNN_CHECK(cudnnCreateRNNDescriptor(&network->descriptor));
  CUDNN_CHECK(cudnnSetRNNDescriptor_v8(
      network->descriptor, CUDNN_RNN_ALGO_STANDARD, settings->kind == CELL_LSTM ? CUDNN_LSTM : CUDNN_GRU,
      CUDNN_RNN_DOUBLE_BIAS, settings->directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
      data_type(network), cuda_cudnn_type(dtype_for_arithmetic((DType)settings->dtype)),
      (cudnnMathType_t)settings->math, settings->features, settings->hidden_size, settings->hidden_size,
      settings->layers, network->no_dropout, CUDNN_RNN_PADDED_IO_DISABLED));
  CUDNN_CHECK(cudnnCreateRNNDataDescriptor(&network->input));
  CUDNN_CHECK(cudnnCreateRNNDataDescriptor(&network->output));
  CUDNN_CHECK(cudnnCreateTensorDescriptor(&network->state));
  CUDNN_CHECK(cudnnGetRNNWeightSpaceSize(cuda_cudnn(), network->descriptor, &network->weight_bytes));
}

// Sequences of one length are in the packed layout as they are.
static void describe_sequences(Network *network, int steps, int batch) {
  const Settings *settings = &network->settings;
  int *lengths = cuda_host->pool_allocate((size_t)batch, sizeof(int));
  for (int i = 0; i < batch; i++) {
    lengths[i] = steps;
  }
  int size = settings->hidden_size, output_features = as_int((int64_t)settings->directions * size);
  int sizes[] = {cell_count(settings), batch, size}, strides[] = {as_int((int64_t)batch * size), size, 1};
  network->steps = 0;
  CUDNN_CHECK(cudnnSetRNNDataDescriptor(network->input, data_type(network), CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                                        steps, batch, settings->features, lengths, NULL));
  CUDNN_CHECK(cudnnSetRNNDataDescriptor(network->output, data_type(network), CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
                                        steps, batch, output_features, lengths, NULL));
  CUDNN_CHECK(cudnnSetTensorNdDescriptor(network->state, data_type(network), 3, sizes, strides));
  network->steps = steps;
  network->batch = batch;
}

static Network *find_network(const Settings *settings) {
  static Network *networks[MAX_GPUS];
  Network **link = &networks[cuda_gpu->index];
  while (*link && memcmp(&(*link)->settings, settings, sizeof *settings) != 0) {
    link = &(*link)->next;
  }
  if (!*link) {
    *link = calloc(1, sizeof(Network) + (size_t)cell_count(settings) * sizeof(CellLayout));
    if (!*link) {
      cuda_fail("the host is out of memory");
    }
    (*link)->settings = *settings;
  }
  return *link;
}

static Network *network_for(const Recurrence *recurrence) {
  const Array *input = recurrence->first.sequence;
  Network *network =
      find_network(&(Settings){recurrence->kind, recurrence->layers, recurrence->directions, as_int(input->shape[2]),
                               as_int(recurrence->hidden_size), input->dtype, math_for(input->dtype)});
  if (!network->weight_bytes) {
    describe_network(network);
  }
  if (network->steps != input->shape[0] || network->batch != input->shape[1]) {
    describe_sequences(network, as_int(input->shape[0]), as_int(input->shape[1]));
  }
  return network;
}

// ---- Weights ----

static void destroy_descriptor(void *descriptor) { cudnnDestroyTensorDescriptor(descriptor); }

static cudnnTensorDescriptor_t temporary_descriptor(void) {
  cudnnTensorDescriptor_t descriptor = NULL;
  CUDNN_CHECK(cudnnCreateTensorDescriptor(&descriptor));
  cuda_host->pool_defer(destroy_descriptor, descriptor);
  return descriptor;
}

// cuDNN numbers the gates as we do, first those of the input and then those of the hidden state.
static void learn_layout(Network *network, const char *buffer) {
  cudnnTensorDescriptor_t matrix_shape = temporary_descriptor(), bias_shape = temporary_descriptor();
  int gates = cell_gate_count((CellKind)network->settings.kind);
  for (int cell = 0; cell < cell_count(&network->settings); cell++) {
    for (int part = 0; part < 2 * gates; part++) {
      void *matrix = NULL, *bias = NULL;
      CUDNN_CHECK(cudnnGetRNNWeightParams(cuda_cudnn(), network->descriptor, cell, network->weight_bytes, buffer, part,
                                          matrix_shape, &matrix, bias_shape, &bias));
      network->layout[cell].offsets[part < gates ? INPUT_WEIGHT : HIDDEN_WEIGHT][part % gates] =
          (char *)matrix - buffer;
      network->layout[cell].offsets[part < gates ? INPUT_BIAS : HIDDEN_BIAS][part % gates] = (char *)bias - buffer;
    }
  }
  network->has_layout = true;
}

typedef enum Transfer { INTO_BUFFER, OUT_OF_BUFFER } Transfer;

// Gates that are neighbours in the buffer go in one copy.
static void move_parameter(Transfer transfer, char *buffer, const int64_t *offsets, int gates, const Array *parameter) {
  int64_t gate_bytes = array_numel(parameter) / gates * dtype_size(parameter->dtype);
  for (int first = 0, end = 1; first < gates; first = end++) {
    while (end < gates && offsets[end] == offsets[end - 1] + gate_bytes) {
      end++;
    }
    char *inside = buffer + offsets[first], *outside = (char *)parameter->data + first * gate_bytes;
    CUDA_CHECK(cudaMemcpyAsync(transfer == INTO_BUFFER ? inside : outside, transfer == INTO_BUFFER ? outside : inside,
                               (size_t)((end - first) * gate_bytes), cudaMemcpyDeviceToDevice, cuda_gpu->stream));
  }
}

static void move_parameters(Transfer transfer, char *buffer, Network *network, const CellParameters *parameters) {
  if (!network->has_layout) {
    learn_layout(network, buffer);
  }
  for (int cell = 0; cell < cell_count(&network->settings); cell++) {
    for (int role = 0; role < CELL_PARAMETER_COUNT && parameters[cell].at[role]; role++) {
      move_parameter(transfer, buffer, network->layout[cell].offsets[role],
                     cell_gate_count((CellKind)network->settings.kind), parameters[cell].at[role]);
    }
  }
}

// ---- Memory ----

typedef struct Spaces {
  size_t work_bytes, reserve_offset, reserve_bytes;
} Spaces;

static cudnnForwardMode_t mode_of(const Recurrence *recurrence) {
  return recurrence->is_training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
}

static Spaces spaces_of(const Network *network, const Recurrence *recurrence) {
  Spaces spaces = {.reserve_offset =
                       (network->weight_bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT};
  CUDNN_CHECK(cudnnGetRNNTempSpaceSizes(cuda_cudnn(), network->descriptor, mode_of(recurrence), network->input,
                                        &spaces.work_bytes, &spaces.reserve_bytes));
  return spaces;
}

static int64_t reserve_bytes(const Recurrence *recurrence) {
  Spaces spaces = spaces_of(network_for(recurrence), recurrence);
  return (int64_t)(spaces.reserve_offset + spaces.reserve_bytes);
}

static int64_t state_bytes(const Network *network) {
  const Settings *settings = &network->settings;
  return dtype_size((DType)settings->dtype) * cell_count(settings) * network->batch * settings->hidden_size;
}

// Not every call documents what a NULL state means, so a missing one is zeros, which `zeros` holds once they are made.
static const void *state_or_zeros(const Network *network, const Array *state, void **zeros) {
  if (!state && !*zeros) {
    *zeros = cuda_scratch(state_bytes(network));
    cuda_zero(*zeros, state_bytes(network));
  }
  return state ? state->data : *zeros;
}

static void *array_or_scratch(const Array *array, int64_t bytes) { return array ? array->data : cuda_scratch(bytes); }

// ---- The calls. The lengths on the device may be NULL since cuDNN 8.9.1. ----

static void forward(const RecurrentEnd *last, const Recurrence *recurrence) {
  Network *network = network_for(recurrence);
  Spaces spaces = spaces_of(network, recurrence);
  bool is_lstm = recurrence->kind == CELL_LSTM;
  void *work = cuda_scratch((int64_t)spaces.work_bytes), *zeros = NULL;
  const void *hidden = state_or_zeros(network, recurrence->first.hidden, &zeros);
  const void *cell = is_lstm ? state_or_zeros(network, recurrence->first.cell, &zeros) : NULL;
  char *weights = recurrence->reserve;
  if (!recurrence->parameters->at[INPUT_BIAS]) {
    cuda_zero(weights, (int64_t)network->weight_bytes);
  }
  move_parameters(INTO_BUFFER, weights, network, recurrence->parameters);
  CUDNN_CHECK(cudnnRNNForward(cuda_cudnn(), network->descriptor, mode_of(recurrence), NULL, network->input,
                              recurrence->first.sequence->data, network->output, last->sequence->data, network->state,
                              hidden, last->hidden->data, network->state, cell, is_lstm ? last->cell->data : NULL,
                              network->weight_bytes, weights, spaces.work_bytes, work, spaces.reserve_bytes,
                              spaces.reserve_bytes ? weights + spaces.reserve_offset : NULL));
}

static void backward(const RecurrentGradients *gradients, const Array *output, const Recurrence *recurrence) {
  Network *network = network_for(recurrence);
  Spaces spaces = spaces_of(network, recurrence);
  const Array *input = recurrence->first.sequence;
  bool is_lstm = recurrence->kind == CELL_LSTM;
  char *weights = recurrence->reserve, *reserve = weights + spaces.reserve_offset;
  if ((int64_t)(spaces.reserve_offset + spaces.reserve_bytes) != recurrence->reserve_bytes) {
    cuda_fail("TF32 was switched between the forward and the backward of a recurrent layer; set it before forward");
  }
  void *work = cuda_scratch((int64_t)spaces.work_bytes), *zeros = NULL;
  const void *hidden = state_or_zeros(network, recurrence->first.hidden, &zeros);
  const void *last_hidden_grad = state_or_zeros(network, gradients->last.hidden, &zeros);
  const void *cell = is_lstm ? state_or_zeros(network, recurrence->first.cell, &zeros) : NULL;
  const void *last_cell_grad = is_lstm ? state_or_zeros(network, gradients->last.cell, &zeros) : NULL;
  void *input_grad = array_or_scratch(gradients->first.sequence, array_numel(input) * dtype_size(input->dtype));
  void *hidden_grad = array_or_scratch(gradients->first.hidden, state_bytes(network));
  void *cell_grad = is_lstm ? array_or_scratch(gradients->first.cell, state_bytes(network)) : NULL;
  void *weight_grads = gradients->parameters ? cuda_scratch((int64_t)network->weight_bytes) : NULL;

  // The weights' gradients are made of what this call leaves in the reserve, so it runs even if only they are needed.
  CUDNN_CHECK(cudnnRNNBackwardData_v8(cuda_cudnn(), network->descriptor, NULL, network->output, output->data,
                                      gradients->last.sequence->data, network->input, input_grad, network->state,
                                      hidden, last_hidden_grad, hidden_grad, network->state, cell, last_cell_grad,
                                      cell_grad, network->weight_bytes, weights, spaces.work_bytes, work,
                                      spaces.reserve_bytes, reserve));
  if (weight_grads) {
    cuda_zero(weight_grads, (int64_t)network->weight_bytes); // Only the adding mode is implemented.
    CUDNN_CHECK(cudnnRNNBackwardWeights_v8(cuda_cudnn(), network->descriptor, CUDNN_WGRAD_MODE_ADD, NULL,
                                           network->input, input->data, network->state, hidden, network->output,
                                           output->data, network->weight_bytes, weight_grads, spaces.work_bytes, work,
                                           spaces.reserve_bytes, reserve));
    move_parameters(OUT_OF_BUFFER, weight_grads, network, gradients->parameters);
  }
}

static bool accepts_16bit(DType dtype) {
  return cuda_has_tensor_cores(dtype) && (dtype == DTYPE_FLOAT16 || cudnnGetVersion() >= FIRST_CUDNN_WITH_BFLOAT16);
}

const RecurrentKernels cuda_recurrent = {.accepts_16bit = accepts_16bit,
                                         .most_steps = MOST_STEPS,
                                         .reserve_bytes = reserve_bytes,
                                         .forward = forward,
                                         .backward = backward};
