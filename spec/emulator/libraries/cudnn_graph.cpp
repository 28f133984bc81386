// cuDNN's graph API, for one pass of a convolution, and a forward pass with a bias.
//
// Its heuristic ranks first the engines that a caller must avoid, as they are often the fastest. As in cuDNN 9.19,
// there is no engine for bfloat16 before Ampere, nor for a bias that is added to sums of 16 bits, and a fused bias
// costs the tensor cores unless the channels are a multiple of 8.
#include <algorithm>

#include "libraries/cudnn_attributes.h"

using namespace emulator;

struct emulator::Engine {
  enum Flaw { NONE, COMPILES, REFUSES_PLAN, REFUSES_TO_RUN, HUGE_WORKSPACE };
  std::vector<int> notes;
  Flaw flaw;

  bool has(int note) const { return std::count(notes.begin(), notes.end(), note) > 0; }
};

namespace {

#define NOTE(name) CUDNN_NUMERICAL_NOTE_##name
#define PART(descriptor, name, type) (descriptor).part(name, CUDNN_BACKEND_##type##_DESCRIPTOR)

const Engine ENGINES[] = {{{NOTE(NONDETERMINISTIC)}, Engine::NONE},
                          {{NOTE(WINOGRAD)}, Engine::NONE},
                          {{NOTE(FFT)}, Engine::NONE},
                          {{NOTE(DOWN_CONVERT_INPUTS)}, Engine::NONE},
                          {{NOTE(REDUCED_PRECISION_REDUCTION)}, Engine::NONE},
                          {{}, Engine::COMPILES},
                          {{}, Engine::REFUSES_PLAN},
                          {{}, Engine::HUGE_WORKSPACE},
                          {{NOTE(TENSOR_CORE)}, Engine::NONE},
                          {{}, Engine::REFUSES_TO_RUN},
                          {{}, Engine::NONE}};

// For groups, only the fallback list has an engine to take.
std::vector<const Engine *> rank(const Work &work, cudnnBackendHeurMode_t mode) {
  const Convolution &convolution = work.convolution;
  const cudnnTensorStruct &filter = convolution.tensors[FILTER];
  bool has_tensor_cores = filter.type != CUDNN_DATA_DOUBLE &&
                          (filter.type == CUDNN_DATA_HALF || capability_of(work.device) >= 80) &&
                          (!convolution.has_bias() || filter.sizes[1] % 8 == 0);
  std::vector<const Engine *> ranking;
  for (const Engine &engine : ENGINES) {
    bool is_last = &engine == std::end(ENGINES) - 1;
    bool is_listed = mode == CUDNN_HEUR_MODE_FALLBACK ? is_last : convolution.groups() == 1 || &engine == ENGINES;
    if (work.is_supported && is_listed && (has_tensor_cores || !engine.has(NOTE(TENSOR_CORE))) &&
        !(engine.flaw == Engine::REFUSES_TO_RUN && convolution.has_bias())) {
      ranking.push_back(&engine);
    }
  }
  return ranking;
}

// As in cuDNN, a weight that is not channels-last is reordered there.
int64_t workspace_of(const Work &work) {
  const cudnnTensorStruct &filter = work.convolution.tensors[FILTER];
  return work.engine->flaw == Engine::HUGE_WORKSPACE ? 1LL << 40 : filter.strides[1] == 1 ? 0 : (int64_t)filter.bytes();
}

// ---- Reading a graph ----

cudnnTensorStruct tensor_of(const Descriptor &tensor) {
  auto sizes = tensor.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS),
       strides = tensor.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
  cudnnTensorStruct read = {tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE), 4, {}, {}};
  for (int dim = 0; dim < 4; dim++) {
    if (sizes.size() != 4 || strides.size() != 4 || sizes[dim] < 1 || strides[dim] < 1) {
      fault("a tensor of a convolution needs four positive sizes and strides");
    }
    read.sizes[dim] = (int)sizes[dim];
    read.strides[dim] = (int)strides[dim];
  }
  return read;
}

void read_tensor(Work &work, Role role, const Descriptor &operation, int name) {
  const Descriptor &tensor = PART(operation, name, TENSOR);
  work.convolution.tensors[role] = tensor_of(tensor);
  work.ids[role] = tensor.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  work.alignments[role] = tensor.value<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
}

// Returns the type of its sums. Each pass numbers its attributes alike: alpha, beta, the window, and three tensors.
cudnnDataType_t read_pass(Work &work, const Descriptor &operation) {
  Convolution &convolution = work.convolution;
  bool is_forward = operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
  bool is_of_input = operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
  int first = is_forward    ? CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA
              : is_of_input ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA
                            : CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA;
  convolution.result = is_forward ? OUTPUT : is_of_input ? INPUT : FILTER;
  read_tensor(work, FILTER, operation, first + 3);
  read_tensor(work, INPUT, operation, first + 4);
  read_tensor(work, OUTPUT, operation, first + 5);
  const Descriptor &window = PART(operation, first + 2, CONVOLUTION);
  auto padding = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  for (int axis = 0; axis < 2; axis++) {
    convolution.padding[axis] = padding.at(axis);
    convolution.stride[axis] = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES).at(axis);
    convolution.dilation[axis] = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS).at(axis);
  }
  auto sum_type = window.value<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
  auto scale = [&](int name) {
    return sum_type == CUDNN_DATA_DOUBLE ? operation.value<double>(name) : operation.value<float>(name);
  };
  if (!convolution.has_fitting_shapes() || window.value<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) != 2 ||
      padding != window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) || scale(first) != 1 ||
      scale(first + 1) != 0 ||
      window.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) != CUDNN_CROSS_CORRELATION) {
    fault("the shapes of a convolution do not fit, or it has settings that the emulator lacks");
  }
  return sum_type;
}

bool read_bias(Work &work, const Descriptor &operation, cudnnDataType_t sum_type) {
  const Descriptor &addition = PART(operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, POINTWISE);
  const Descriptor &sums = PART(operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, TENSOR);
  bool is_joined = sums.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID) == work.ids[OUTPUT];
  read_tensor(work, BIAS, operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
  read_tensor(work, OUTPUT, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  const cudnnTensorStruct *tensors = work.convolution.tensors;
  return is_joined && work.convolution.result == OUTPUT && sums.value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) &&
         tensor_of(sums).type == sum_type &&
         addition.value<cudnnDataType_t>(CUDNN_ATTR_POINTWISE_MATH_PREC) == sum_type &&
         addition.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE) == CUDNN_POINTWISE_ADD &&
         tensors[BIAS].type == tensors[OUTPUT].type && tensors[BIAS].sizes[1] == tensors[OUTPUT].sizes[1] &&
         tensors[BIAS].count() == tensors[BIAS].sizes[1] && work.convolution.has_fitting_shapes();
}

Work read_graph(const Descriptor &graph) {
  Work work{};
  work.device = graph.value<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)->device;
  auto operations = graph.list<void *>(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  cudnnDataType_t sum_type = read_pass(work, descriptor_at(operations[0]));
  bool is_known =
      operations.size() == 1 || (operations.size() == 2 && read_bias(work, descriptor_at(operations[1]), sum_type));
  const cudnnTensorStruct *tensors = work.convolution.tensors;
  cudnnDataType_t type = tensors[INPUT].type;
  work.is_supported = is_known && tensors[FILTER].type == type && tensors[OUTPUT].type == type &&
                      sum_type == (type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT) &&
                      (type != CUDNN_DATA_BFLOAT16 || capability_of(work.device) >= 80) &&
                      !is_told_to_refuse("convolutions");
  return work;
}

// Fills in a descriptor that the caller has made.
void hand_over(void *to, cudnnBackendDescriptorType_t type, Work work, const Engine *engine) {
  if (descriptor_at(to).type != type) {
    fault("cuDNN needs a descriptor of type %d to write to", type);
  }
  work.engine = engine;
  descriptor_at(to) = {type, true, {}, work};
}

Arithmetic arithmetic_of(const Work &work) {
  static int unrepeatable_calls;
  const Engine &engine = *work.engine;
  bool rounds = engine.has(NOTE(TENSOR_CORE)) || engine.has(NOTE(DOWN_CONVERT_INPUTS));
  return {rounds && work.convolution.tensors[INPUT].type == CUDNN_DATA_FLOAT,
          engine.has(NOTE(WINOGRAD)) || engine.has(NOTE(FFT)),
          engine.has(NOTE(NONDETERMINISTIC))              ? 1 + (unrepeatable_calls++ % 5 - 2) * 0x1p-22
          : engine.has(NOTE(REDUCED_PRECISION_REDUCTION)) ? 1 - 0x1p-5
                                                          : 1};
}

} // namespace

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor &descriptor = descriptor_at(handle);
  if (descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    descriptor.work = read_graph(descriptor);
  } else if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    descriptor.work = PART(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, OPERATIONGRAPH).work;
  } else if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    descriptor.work = PART(descriptor, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, ENGINECFG).work;
    stream_of(descriptor.value<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
    if (descriptor.work.engine->flaw == Engine::COMPILES) {
      return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
    }
    if (descriptor.work.engine->flaw == Engine::REFUSES_PLAN) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
  }
  descriptor.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
  const Descriptor &descriptor = descriptor_at(handle);
  const Work &work = descriptor.work;
  auto asks = [&](int wanted_name, int owner, int wanted_type) {
    return name == wanted_name && descriptor.type == owner && type == wanted_type;
  };
#define ASKS(owner, attribute, type) \
  asks(CUDNN_ATTR_##owner##_##attribute, CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_TYPE_##type)
  *count = 1;
  if (!descriptor.is_final) {
    return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  }
  if (ASKS(ENGINEHEUR, RESULTS, BACKEND_DESCRIPTOR)) {
    auto ranking = rank(work, descriptor.value<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE));
    *count = (int64_t)ranking.size();
    for (int64_t i = 0; i < std::min(room, *count); i++) {
      hand_over(((void **)values)[i], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, work, ranking[i]);
    }
  } else if (ASKS(ENGINECFG, ENGINE, BACKEND_DESCRIPTOR)) {
    hand_over(*(void **)values, CUDNN_BACKEND_ENGINE_DESCRIPTOR, work, work.engine);
  } else if (ASKS(ENGINE, NUMERICAL_NOTE, NUMERICAL_NOTE)) {
    *count = (int64_t)work.engine->notes.size();
    std::copy_n(work.engine->notes.begin(), std::min(room, *count), (int *)values);
  } else if (ASKS(ENGINE, BEHAVIOR_NOTE, BEHAVIOR_NOTE)) {
    *count = work.engine->flaw == Engine::COMPILES;
    std::fill_n((int *)values, std::min(room, *count), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  } else if (ASKS(EXECUTION_PLAN, WORKSPACE_SIZE, INT64)) {
    *(int64_t *)values = workspace_of(work);
  } else {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  const Descriptor &arguments = descriptor_at(pack);
  if (!descriptor_at(plan).is_final || !arguments.is_final || descriptor_at(plan).work.device != handle->device) {
    fault("cudnnBackendExecute needs final descriptors, and a plan for the handle's GPU");
  }
  Work work = descriptor_at(plan).work;
  auto ids = arguments.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  auto addresses = arguments.list<void *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  auto *workspace = arguments.value<void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  void *data[ROLE_COUNT] = {};
  for (int role = INPUT; role <= (work.convolution.has_bias() ? BIAS : OUTPUT); role++) {
    size_t place = std::find(ids.begin(), ids.end(), work.ids[role]) - ids.begin();
    if (place == ids.size() || !is_aligned(addresses.at(place), work.alignments[role])) {
      fault("cuDNN's tensor %lld has no memory, or is less aligned than was promised", (long long)work.ids[role]);
    }
    data[role] = addresses[place];
  }
  if (work.engine->flaw == Engine::REFUSES_TO_RUN) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  cudaStream_t stream = stream_of(handle);
  enqueue(stream, [=, arithmetic = arithmetic_of(work)] {
    spoil_workspace(stream, workspace, workspace_of(work), "the workspace of a convolution");
    work.convolution.compute(stream, data, arithmetic);
  });
  return CUDNN_STATUS_SUCCESS;
}
