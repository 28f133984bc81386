// cuDNN's two-dimensional convolution. Each pass has three algorithms: 0 needs no workspace but, backwards, does not
// give the same result twice; 1 needs a workspace; and the FFT turns one NaN into a result of nothing else. Float32 is
// rounded to TF32 unless the math type is CUDNN_FMA_MATH.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "libraries/cudnn_descriptors.h"

using namespace emulator;

struct cudnnConvolutionStruct {
  int padding[2], stride[2], dilation[2], groups;
  cudnnConvolutionMode_t mode;
  cudnnDataType_t compute_type;
  cudnnMathType_t math;
};

namespace {

enum class Pass { Forward, BackwardData, BackwardFilter };
enum Role { INPUT, FILTER, OUTPUT };

// The roles of a pass's first operand, its second, and its result.
constexpr Role ROLES[][3] = {{INPUT, FILTER, OUTPUT}, {FILTER, OUTPUT, INPUT}, {INPUT, OUTPUT, FILTER}};

using Tensor = cudnnTensorStruct;
using Values = std::vector<double>;

struct Problem {
  Pass pass;
  cudnnConvolutionStruct convolution;
  Tensor tensors[3];
  void *data[3];

  const Role *roles() const { return ROLES[(int)pass]; }
};

const Tensor &tensor_of(cudnnTensorDescriptor_t tensor) { return *tensor; }
const Tensor &tensor_of(cudnnFilterDescriptor_t filter) { return filter->tensor; }

template <typename First, typename Second, typename Result>
Problem describe(Pass pass, First first, Second second, cudnnConvolutionDescriptor_t convolution, Result result) {
  Problem problem = {pass, *convolution, {}, {}};
  problem.tensors[problem.roles()[0]] = tensor_of(first);
  problem.tensors[problem.roles()[1]] = tensor_of(second);
  problem.tensors[problem.roles()[2]] = tensor_of(result);
  return problem;
}

cudnnStatus_t check_shapes(const Problem &problem) {
  const auto &[x, w, y] = problem.tensors;
  const cudnnConvolutionStruct &convolution = problem.convolution;
  bool fits = x.ndim == 4 && w.ndim == 4 && y.ndim == 4 && convolution.stride[0] > 0 && x.type == w.type &&
              y.type == w.type && x.sizes[0] == y.sizes[0] && x.sizes[1] == w.sizes[1] * convolution.groups &&
              y.sizes[1] == w.sizes[0] && w.sizes[0] % convolution.groups == 0;
  for (int axis = 0; fits && axis < 2; axis++) {
    int room = x.sizes[2 + axis] + 2 * convolution.padding[axis] - (w.sizes[2 + axis] - 1) * convolution.dilation[axis];
    fits = room > 0 && y.sizes[2 + axis] == (room - 1) / convolution.stride[axis] + 1;
  }
  return fits ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

int fft_algorithm(const Problem &problem) { return problem.pass == Pass::Forward ? 4 : 2; }

// What cuDNN supports varies with its version and the GPU. Grouped bfloat16 is refused so that callers must cope.
cudnnStatus_t check(const Problem &problem, int algorithm) {
  if (cudnnStatus_t status = check_shapes(problem)) {
    return status;
  }
  const auto &[x, w, y] = problem.tensors;
  cudnnDataType_t compute_type = problem.convolution.compute_type;
  bool is_supported = (algorithm == 0 || algorithm == 1 || algorithm == fft_algorithm(problem)) &&
                      (compute_type == (x.type == CUDNN_DATA_DOUBLE ? x.type : CUDNN_DATA_FLOAT) ||
                       (compute_type == CUDNN_DATA_HALF && x.type == CUDNN_DATA_HALF)) &&
                      !(x.type == CUDNN_DATA_BFLOAT16 && problem.convolution.groups > 1);
  if (!w.is_packed(CUDNN_TENSOR_NCHW)) {
    is_supported &= x.is_packed(CUDNN_TENSOR_NHWC) && y.is_packed(CUDNN_TENSOR_NHWC);
  }
  return is_supported ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

size_t workspace_of(const Problem &problem, int algorithm) {
  return algorithm * (problem.tensors[FILTER].bytes() + 40);
}

bool is_repeatable(const Problem &problem, int algorithm) { return problem.pass == Pass::Forward || algorithm != 0; }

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
void connect(const Problem &problem, double *pixel, double *tap, double *output) {
  const int *sizes = problem.tensors[FILTER].sizes;
  int64_t channels = sizes[1], per_group = sizes[0] / problem.convolution.groups;
  for (int64_t k = 0; k < sizes[0]; k++) {
    double *inputs = pixel + k / per_group * channels, *weights = tap + k * channels * sizes[2] * sizes[3];
    if (problem.pass == Pass::Forward) {
      output[k] += dot(inputs, weights, channels);
    } else if (problem.pass == Pass::BackwardData) {
      add_scaled(inputs, weights, output[k], channels);
    } else {
      add_scaled(weights, inputs, output[k], channels);
    }
  }
}

void convolve(const Problem &problem, Values *values) {
  const auto &[x, w, y] = problem.tensors;
  const cudnnConvolutionStruct &convolution = problem.convolution;
  int64_t taps = w.sizes[2] * w.sizes[3], pixels = y.count() / y.sizes[1];
  for (int64_t pixel = 0; pixel < pixels; pixel++) {
    int64_t n = pixel / y.sizes[3] / y.sizes[2], top = pixel / y.sizes[3] % y.sizes[2], left = pixel % y.sizes[3];
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t row = top * convolution.stride[0] - convolution.padding[0] + tap / w.sizes[3] * convolution.dilation[0];
      int64_t column =
          left * convolution.stride[1] - convolution.padding[1] + tap % w.sizes[3] * convolution.dilation[1];
      if (row >= 0 && row < x.sizes[2] && column >= 0 && column < x.sizes[3]) {
        connect(problem, &values[INPUT][((n * x.sizes[2] + row) * x.sizes[3] + column) * x.sizes[1]],
                &values[FILTER][(convolution.mode == CUDNN_CONVOLUTION ? taps - 1 - tap : tap) * w.sizes[1]],
                &values[OUTPUT][pixel * y.sizes[1]]);
      }
    }
  }
}

void compute(cudaStream_t stream, const Problem &problem, int algorithm, double alpha, double beta) {
  Role result = problem.roles()[2];
  cudaDataType type = number_type(problem.tensors[result].type);
  bool as_tf32 = type == CUDA_R_32F && problem.convolution.math != CUDNN_FMA_MATH;
  Values values[3];
  for (Role role : {INPUT, FILTER, OUTPUT}) {
    require_device_memory(stream, problem.data[role], problem.tensors[role].bytes(), "a tensor of a convolution");
    values[role].resize(problem.tensors[role].count());
    if (role != result) {
      each_element(problem.tensors[role], [&](int64_t position, int64_t offset) {
        double value = read_number(problem.data[role], type, offset);
        values[role][position] = as_tf32 ? round_to_tf32(value) : value;
      });
    }
  }
  convolve(problem, values);
  Values &results = values[result];
  if (algorithm == fft_algorithm(problem) &&
      std::any_of(results.begin(), results.end(), [](double value) { return !std::isfinite(value); })) {
    std::fill(results.begin(), results.end(), NAN);
  }
  each_element(problem.tensors[result], [&](int64_t position, int64_t offset) {
    double earlier = beta != 0 ? beta * read_number(problem.data[result], type, offset) : 0;
    write_number(problem.data[result], type, offset, alpha * values[result][position] + earlier);
  });
}

// Those that a caller must avoid come first, as they are often the fastest. The last is not supported.
template <typename Choice>
cudnnStatus_t list_algorithms(const Problem &problem, int room, int *count, Choice *choices) {
  const int algorithms[] = {0, fft_algorithm(problem), 1, 3};
  for (*count = 0; *count < room && *count < 4; ++*count) {
    int algorithm = algorithms[*count];
    choices[*count] = {(decltype(choices->algo))algorithm,
                       check(problem, algorithm),
                       -1,
                       workspace_of(problem, algorithm),
                       (cudnnDeterminism_t)is_repeatable(problem, algorithm),
                       problem.convolution.math};
  }
  return room > 0 ? check_shapes(problem) : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t queue(cudnnHandle_t handle, Problem problem, std::initializer_list<const void *> data, int algorithm,
                    void *workspace, size_t workspace_bytes, const void *alpha, const void *beta) {
  static std::atomic<int> unrepeatable_calls;
  if (cudnnStatus_t status = check(problem, algorithm)) {
    return status;
  }
  cudaDataType type = number_type(problem.tensors[INPUT].type);
  const Role *role = problem.roles();
  for (const void *address : data) {
    if (!address || !is_aligned(address, bytes_of(type))) {
      return CUDNN_STATUS_BAD_PARAM;
    }
    problem.data[*role++] = (void *)address;
  }
  if (!alpha || !beta || workspace_bytes < workspace_of(problem, algorithm) || !is_aligned(workspace, 16)) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  cudaDataType scale_type = type == CUDA_R_64F ? type : CUDA_R_32F;
  double scale = read_number(alpha, scale_type, 0), kept = read_number(beta, scale_type, 0);
  if (!is_repeatable(problem, algorithm)) {
    scale *= 1 + (unrepeatable_calls++ % 5 - 2) * (type == CUDA_R_64F ? 0x1p-52 : 0x1p-23);
  }
  cudaStream_t stream = stream_of(handle);
  enqueue(stream, [=] {
    spoil_workspace(stream, workspace, workspace_bytes, "the workspace of a convolution");
    compute(stream, problem, algorithm, scale, kept);
  });
  return CUDNN_STATUS_SUCCESS;
}

} // namespace

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *convolution) {
  *convolution = new cudnnConvolutionStruct{};
  return cudnnSetConvolutionGroupCount(*convolution, 1);
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution) {
  delete convolution;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int padding_h, int padding_w,
                                              int stride_h, int stride_w, int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t compute_type) {
  if (padding_h < 0 || padding_w < 0 || stride_h < 1 || stride_w < 1 || dilation_h < 1 || dilation_w < 1) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  *convolution = {{padding_h, padding_w}, {stride_h, stride_w}, {dilation_h, dilation_w}, convolution->groups, mode,
                  compute_type,           convolution->math};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
  if (groups < 1) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  convolution->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution, cudnnMathType_t math) {
  convolution->math = math;
  return CUDNN_STATUS_SUCCESS;
}

#define DEFINE_PASS(Name, Short, First, Second, Result) \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7( \
      cudnnHandle_t /*handle*/, First first, Second second, cudnnConvolutionDescriptor_t convolution, Result result, \
      int room, int *count, cudnnConvolution##Short##AlgoPerf_t *choices) { \
    return list_algorithms(describe(Pass::Name, first, second, convolution, result), room, count, choices); \
  } \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(cudnnHandle_t /*handle*/, First first, Second second, \
                                                         cudnnConvolutionDescriptor_t convolution, Result result, \
                                                         cudnnConvolution##Short##Algo_t algorithm, size_t *bytes) { \
    Problem problem = describe(Pass::Name, first, second, convolution, result); \
    *bytes = workspace_of(problem, algorithm); \
    return check(problem, algorithm); \
  } \
  cudnnStatus_t cudnnConvolution##Name( \
      cudnnHandle_t handle, const void *alpha, First first, const void *first_data, Second second, \
      const void *second_data, cudnnConvolutionDescriptor_t convolution, cudnnConvolution##Short##Algo_t algorithm, \
      void *workspace, size_t workspace_bytes, const void *beta, Result result, void *result_data) { \
    return queue(handle, describe(Pass::Name, first, second, convolution, result), \
                 {first_data, second_data, result_data}, algorithm, workspace, workspace_bytes, alpha, beta); \
  }
EMULATOR_CONVOLUTION_PASSES(DEFINE_PASS)
