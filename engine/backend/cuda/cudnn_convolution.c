// Algorithms are ranked by cuDNN's heuristic. Timing them could pick another on the next run, or on the next rank, and
// so change the last bits of a resumed training.
#include "backend/cuda/cudnn_convolution.h"

#include <limits.h>

#include "backend/cuda/libraries.h"
#include "backend/cuda/plans.h"

enum { MOST_ALGORITHMS = 16, MOST_WORKSPACE_BYTES = 1 << 30 };

typedef struct ConvolutionKey {
  int64_t gpu, pass, dtype, math, groups;
  int64_t input[4], weight[4], output[4];
  Window window;
} ConvolutionKey;

typedef struct ConvolutionPlan {
  ConvolutionKey key;
  bool is_made;
  cudnnTensorDescriptor_t input, output;
  cudnnFilterDescriptor_t weight;
  cudnnConvolutionDescriptor_t operation;
  int algorithms[MOST_ALGORITHMS + 1]; // The best first.
  size_t workspace_bytes[MOST_ALGORITHMS + 1];
  int count, chosen;
} ConvolutionPlan;

static void release(void *held) {
  ConvolutionPlan *plan = held;
  if (plan->input) {
    cudnnDestroyTensorDescriptor(plan->input);
  }
  if (plan->output) {
    cudnnDestroyTensorDescriptor(plan->output);
  }
  if (plan->weight) {
    cudnnDestroyFilterDescriptor(plan->weight);
  }
  if (plan->operation) {
    cudnnDestroyConvolutionDescriptor(plan->operation);
  }
  *plan = (ConvolutionPlan){.key = plan->key};
}

static PlanCache plans = {
    .key_bytes = sizeof(ConvolutionKey), .plan_bytes = sizeof(ConvolutionPlan), .release = release};

static cudnnDataType_t library_type(DType dtype) {
  static const cudnnDataType_t types[DTYPE_COUNT] = {[DTYPE_FLOAT16] = CUDNN_DATA_HALF,
                                                     [DTYPE_BFLOAT16] = CUDNN_DATA_BFLOAT16,
                                                     [DTYPE_FLOAT32] = CUDNN_DATA_FLOAT,
                                                     [DTYPE_FLOAT64] = CUDNN_DATA_DOUBLE};
  return types[dtype];
}

// The arguments are valid, so either status says only that cuDNN cannot do this.
static bool is_accepted(cudnnStatus_t status, const char *call) {
  int category = (int)CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) {
    return false;
  }
  cuda_check_cudnn(status, call);
  return true;
}
#define IS_ACCEPTED(call) is_accepted((call), #call)

#define FOUR_SIZES(shape) (int)(shape)[0], (int)(shape)[1], (int)(shape)[2], (int)(shape)[3]

static bool describe(ConvolutionPlan *plan) {
  const ConvolutionKey *key = &plan->key;
  const WindowAxis *rows = &key->window.rows, *columns = &key->window.columns;
  cudnnDataType_t type = library_type((DType)key->dtype);
  CUDNN_CHECK(cudnnCreateTensorDescriptor(&plan->input));
  CUDNN_CHECK(cudnnCreateTensorDescriptor(&plan->output));
  CUDNN_CHECK(cudnnCreateFilterDescriptor(&plan->weight));
  CUDNN_CHECK(cudnnCreateConvolutionDescriptor(&plan->operation));
  return IS_ACCEPTED(cudnnSetTensor4dDescriptor(plan->input, CUDNN_TENSOR_NHWC, type, FOUR_SIZES(key->input))) &&
         IS_ACCEPTED(cudnnSetTensor4dDescriptor(plan->output, CUDNN_TENSOR_NHWC, type, FOUR_SIZES(key->output))) &&
         IS_ACCEPTED(cudnnSetFilter4dDescriptor(plan->weight, type, CUDNN_TENSOR_NHWC, FOUR_SIZES(key->weight))) &&
         IS_ACCEPTED(cudnnSetConvolution2dDescriptor(plan->operation, (int)rows->padding, (int)columns->padding,
                                                     (int)rows->stride, (int)columns->stride, (int)rows->dilation,
                                                     (int)columns->dilation, CUDNN_CROSS_CORRELATION,
                                                     library_type(dtype_for_arithmetic((DType)key->dtype)))) &&
         IS_ACCEPTED(cudnnSetConvolutionGroupCount(plan->operation, (int)key->groups)) &&
         IS_ACCEPTED(cudnnSetConvolutionMathType(plan->operation, (cudnnMathType_t)key->math));
}

static bool find_workspace(const ConvolutionPlan *plan, int algorithm, size_t *bytes) {
  switch (plan->key.pass) {
  case PASS_FORWARD:
    return IS_ACCEPTED(cudnnGetConvolutionForwardWorkspaceSize(cuda_cudnn(), plan->input, plan->weight, plan->operation,
                                                               plan->output, algorithm, bytes));
  case PASS_INPUT_GRADIENT:
    return IS_ACCEPTED(cudnnGetConvolutionBackwardDataWorkspaceSize(cuda_cudnn(), plan->weight, plan->output,
                                                                    plan->operation, plan->input, algorithm, bytes));
  default:
    return IS_ACCEPTED(cudnnGetConvolutionBackwardFilterWorkspaceSize(cuda_cudnn(), plan->input, plan->output,
                                                                      plan->operation, plan->weight, algorithm, bytes));
  }
}

// Winograd's method and the FFT would spread one NaN or infinity over a whole tile or image.
static bool transforms_input(ConvolutionPass pass, int algorithm) {
  switch (pass) {
  case PASS_FORWARD:
    return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING ||
           algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD ||
           algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED;
  case PASS_INPUT_GRADIENT:
    return algorithm != CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 && algorithm != CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  default:
    return algorithm != CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 && algorithm != CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 &&
           algorithm != CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
  }
}

// The workspace is asked for again, since the heuristic's figure may be for another kind of math.
static void consider(ConvolutionPlan *plan, int algorithm, size_t most_bytes) {
  size_t bytes = 0;
  if (!transforms_input((ConvolutionPass)plan->key.pass, algorithm) && find_workspace(plan, algorithm, &bytes) &&
      bytes <= most_bytes) {
    plan->algorithms[plan->count] = algorithm;
    plan->workspace_bytes[plan->count++] = bytes;
  }
}

// The three passes have their own types for the same thing. `general` is the repeatable algorithm that takes most;
// as the last resort, it may have any workspace.
#define RANK(Ranking, heuristic, first, second, third, general) \
  do { \
    Ranking ranked[MOST_ALGORITHMS]; \
    int count = 0; \
    bool has_ranking = IS_ACCEPTED(heuristic(cuda_cudnn(), plan->first, plan->second, plan->operation, plan->third, \
                                             MOST_ALGORITHMS, &count, ranked)); \
    for (int i = 0; has_ranking && i < count; i++) { \
      if (ranked[i].status == CUDNN_STATUS_SUCCESS && ranked[i].determinism == CUDNN_DETERMINISTIC) { \
        consider(plan, (int)ranked[i].algo, MOST_WORKSPACE_BYTES); \
      } \
    } \
    consider(plan, general, SIZE_MAX); \
  } while (0)

static void rank_algorithms(ConvolutionPlan *plan) {
  if (plan->key.pass == PASS_FORWARD) {
    RANK(cudnnConvolutionFwdAlgoPerf_t, cudnnGetConvolutionForwardAlgorithm_v7, input, weight, output,
         CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
  } else if (plan->key.pass == PASS_INPUT_GRADIENT) {
    RANK(cudnnConvolutionBwdDataAlgoPerf_t, cudnnGetConvolutionBackwardDataAlgorithm_v7, weight, output, input,
         CUDNN_CONVOLUTION_BWD_DATA_ALGO_1);
  } else {
    RANK(cudnnConvolutionBwdFilterAlgoPerf_t, cudnnGetConvolutionBackwardFilterAlgorithm_v7, input, output, weight,
         CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1);
  }
}

static bool run_chosen(const ConvolutionPlan *plan, const ConvolutionData *data) {
  const void *one = library_scalar((DType)plan->key.dtype, 1), *zero = library_scalar((DType)plan->key.dtype, 0);
  int algorithm = plan->algorithms[plan->chosen];
  size_t bytes = plan->workspace_bytes[plan->chosen];
  void *workspace = bytes ? cuda_scratch((int64_t)bytes) : NULL;
  switch (plan->key.pass) {
  case PASS_FORWARD:
    return IS_ACCEPTED(cudnnConvolutionForward(cuda_cudnn(), one, plan->input, data->input, plan->weight, data->weight,
                                               plan->operation, algorithm, workspace, bytes, zero, plan->output,
                                               data->output));
  case PASS_INPUT_GRADIENT:
    return IS_ACCEPTED(cudnnConvolutionBackwardData(cuda_cudnn(), one, plan->weight, data->weight, plan->output,
                                                    data->output, plan->operation, algorithm, workspace, bytes, zero,
                                                    plan->input, data->input));
  default:
    return IS_ACCEPTED(cudnnConvolutionBackwardFilter(cuda_cudnn(), one, plan->input, data->input, plan->output,
                                                      data->output, plan->operation, algorithm, workspace, bytes, zero,
                                                      plan->weight, data->weight));
  }
}

bool convolve_in_library(ConvolutionPass pass, const Convolution *convolution, const ConvolutionData *data) {
  const Array *input = convolution->input, *weight = convolution->weight, *output = convolution->output;
  ConvolutionKey key = {.gpu = cuda_gpu->index,
                        .pass = pass,
                        .dtype = input->dtype,
                        .math = input->dtype == DTYPE_FLOAT32 && !cuda_allows_tf32 ? CUDNN_FMA_MATH
                                                                                   : dtype_size(input->dtype) == 2,
                        .groups = convolution->groups,
                        .window = convolution->window};
  for (int d = 0; d < 4; d++) {
    key.input[d] = input->shape[d];
    key.weight[d] = weight->shape[d];
    key.output[d] = output->shape[d];
  }
  ConvolutionPlan *plan = plan_for(&plans, &key);
  if (!plan->is_made) {
    release(plan); // An earlier try may have failed halfway.
    bool fits = array_numel(input) <= INT_MAX && array_numel(weight) <= INT_MAX && array_numel(output) <= INT_MAX;
    if (fits && describe(plan)) {
      rank_algorithms(plan);
    }
    plan->is_made = true;
  }
  while (plan->chosen < plan->count && !run_chosen(plan, data)) {
    plan->chosen++;
  }
  return plan->chosen < plan->count;
}
