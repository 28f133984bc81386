// The weight is described as it lies. cuDNN offers the same engines for either layout, and one that needs the other
// reorders the weight in its workspace. Those on tensor cores need channels-last.
#include "backend/cuda/cudnn_convolution.h"

#include <string.h>

#include "backend/cuda/cudnn_graph.h"
#include "backend/cuda/plans.h"
#include "kernels/cuda/pointwise/add_bias.h"

// A tensor's id is its role plus 1. SUMS is what the bias is added to.
enum { INPUT, WEIGHT, OUTPUT, BIAS, SUMS };

typedef struct ConvolutionKey {
  int64_t gpu, pass, dtype, allows_tf32, has_bias, is_weight_channels_last;
  int64_t shapes[OUTPUT + 1][4]; // cuDNN tells the number of groups from these.
  Window window;
} ConvolutionKey;

typedef struct ConvolutionPlan {
  ConvolutionKey key;
  bool is_made;
  Graph plain, with_bias;
} ConvolutionPlan;

static void release(void *held) {
  ConvolutionPlan *plan = held;
  graph_release(&plan->plain);
  graph_release(&plan->with_bias);
}

static PlanCache plans = {
    .key_bytes = sizeof(ConvolutionKey), .plan_bytes = sizeof(ConvolutionPlan), .release = release};

// Each pass has its own names for the same things.
typedef struct PassNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t alpha, beta, window, tensors[OUTPUT + 1];
} PassNames;

#define ATTRIBUTE(pass, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##name
#define PASS_NAMES(operation, pass, x, w, y) \
  { \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, ATTRIBUTE(pass, ALPHA), ATTRIBUTE(pass, BETA), \
        ATTRIBUTE(pass, CONV_DESC), { \
      ATTRIBUTE(pass, x), ATTRIBUTE(pass, w), ATTRIBUTE(pass, y) \
    } \
  }
static const PassNames NAMES[] = {[PASS_FORWARD] = PASS_NAMES(FORWARD, FORWARD, X, W, Y),
                                  [PASS_INPUT_GRADIENT] = PASS_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                  [PASS_WEIGHT_GRADIENT] = PASS_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};

static DType arithmetic_of(const ConvolutionKey *key) { return dtype_for_arithmetic((DType)key->dtype); }

static Descriptor describe_tensor(Graph *graph, const ConvolutionKey *key, int role) {
  const int64_t of_bias[] = {1, key->shapes[OUTPUT][1], 1, 1};
  const int64_t *shape = role == BIAS ? of_bias : key->shapes[role == SUMS ? OUTPUT : role];
  int64_t pixels = shape[2] * shape[3];
  const int64_t channels_last[] = {pixels * shape[1], 1, shape[3] * shape[1], shape[1]};
  const int64_t contiguous[] = {pixels * shape[1], pixels, shape[3], 1};
  const int64_t *strides = role == WEIGHT && !key->is_weight_channels_last ? contiguous : channels_last;
  return graph_tensor(graph, role + 1, role == SUMS ? arithmetic_of(key) : (DType)key->dtype, shape, strides,
                      role == SUMS);
}

static Descriptor describe_window(Graph *graph, const ConvolutionKey *key) {
  const WindowAxis *rows = &key->window.rows, *columns = &key->window.columns;
  const int64_t axes = 2, padding[] = {rows->padding, columns->padding}, strides[] = {rows->stride, columns->stride};
  const int64_t dilations[] = {rows->dilation, columns->dilation};
  cudnnDataType_t type = cuda_cudnn_type(arithmetic_of(key));
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  graph_start(graph, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  graph_set(graph, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
  graph_set(graph, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
  graph_set(graph, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &axes);
  graph_set(graph, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, axes, padding);
  graph_set(graph, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, axes, padding);
  graph_set(graph, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, axes, dilations);
  graph_set(graph, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, axes, strides);
  return graph_finish(graph);
}

static Descriptor describe_pass(Graph *graph, const ConvolutionKey *key, Descriptor output) {
  const PassNames *names = &NAMES[key->pass];
  Descriptor input = describe_tensor(graph, key, INPUT), weight = describe_tensor(graph, key, WEIGHT);
  Descriptor window = describe_window(graph, key);
  cudnnBackendAttributeType_t scale_type = key->dtype == DTYPE_FLOAT64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  graph_start(graph, names->operation);
  graph_set_descriptor(graph, names->tensors[INPUT], input);
  graph_set_descriptor(graph, names->tensors[WEIGHT], weight);
  graph_set_descriptor(graph, names->tensors[OUTPUT], output);
  graph_set_descriptor(graph, names->window, window);
  graph_set(graph, names->alpha, scale_type, 1, library_scalar((DType)key->dtype, 1));
  graph_set(graph, names->beta, scale_type, 1, library_scalar((DType)key->dtype, 0));
  return graph_finish(graph);
}

static Descriptor describe_bias(Graph *graph, const ConvolutionKey *key, Descriptor sums) {
  Descriptor bias = describe_tensor(graph, key, BIAS), output = describe_tensor(graph, key, OUTPUT);
  cudnnDataType_t type = cuda_cudnn_type(arithmetic_of(key));
  cudnnPointwiseMode_t mode = CUDNN_POINTWISE_ADD;
  graph_start(graph, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  graph_set(graph, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
  graph_set(graph, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &type);
  Descriptor addition = graph_finish(graph);
  graph_start(graph, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  graph_set_descriptor(graph, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, addition);
  graph_set_descriptor(graph, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, sums);
  graph_set_descriptor(graph, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, bias);
  graph_set_descriptor(graph, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, output);
  return graph_finish(graph);
}

static void describe(Graph *graph, const ConvolutionKey *key, bool with_bias) {
  Descriptor result = describe_tensor(graph, key, with_bias ? SUMS : OUTPUT);
  Descriptor operations[2] = {describe_pass(graph, key, result)};
  if (with_bias) {
    operations[1] = describe_bias(graph, key, result);
  }
  graph_set_operations(graph, operations, with_bias ? 2 : 1);
}

// Many engines copy all three tensors. Saving the bias's pass is not worth compiling a kernel for each shape.
static EngineRules rules_for(const ConvolutionKey *key, bool with_bias) {
  int64_t bytes = 1 << 30;
  for (int role = INPUT; role <= OUTPUT; role++) {
    const int64_t *shape = key->shapes[role];
    bytes += shape[0] * shape[1] * shape[2] * shape[3] * dtype_size((DType)key->dtype);
  }
  return (EngineRules){.allows_tensor_cores = key->dtype != DTYPE_FLOAT32 || key->allows_tf32,
                       .allows_compiling = !with_bias,
                       .most_workspace_bytes = bytes};
}

// The bias is fused unless that would cost the tensor cores.
static void make_plan(ConvolutionPlan *plan) {
  const ConvolutionKey *key = &plan->key;
  release(plan); // An earlier try may have failed halfway.
  describe(&plan->plain, key, false);
  if (graph_choose_engine(&plan->plain, rules_for(key, false)) && key->has_bias) {
    describe(&plan->with_bias, key, true);
    if (!graph_choose_engine(&plan->with_bias, rules_for(key, true)) ||
        (plan->plain.uses_tensor_cores && !plan->with_bias.uses_tensor_cores)) {
      graph_release(&plan->with_bias);
    }
  }
  plan->is_made = true;
}

// With one channel or one tap, a contiguous weight is that too.
static bool is_channels_last(const Array *weight) {
  return weight->stride[1] == 1 || weight->shape[1] == 1 || weight->shape[2] * weight->shape[3] == 1;
}

bool convolve_in_library(ConvolutionPass pass, const Convolution *convolution) {
  const Array *arrays[] = {convolution->input, convolution->weight, convolution->output}, *bias = convolution->bias;
  ConvolutionKey key = {.gpu = cuda_gpu->index,
                        .pass = pass,
                        .dtype = arrays[INPUT]->dtype,
                        .allows_tf32 = cuda_allows_tf32 && arrays[INPUT]->dtype == DTYPE_FLOAT32,
                        .has_bias = bias != NULL,
                        .is_weight_channels_last = is_channels_last(arrays[WEIGHT]),
                        .window = convolution->window};
  void *data[BIAS + 1] = {[BIAS] = bias ? bias->data : NULL};
  for (int role = INPUT; role <= OUTPUT; role++) {
    memcpy(key.shapes[role], arrays[role]->shape, sizeof key.shapes[role]);
    data[role] = arrays[role]->data;
  }
  ConvolutionPlan *plan = plan_for(&plans, &key);
  if (!plan->is_made) {
    make_plan(plan);
  }
  if (plan->with_bias.plan) {
    if (graph_run(&plan->with_bias, data, BIAS + 1)) {
      return true;
    }
    graph_release(&plan->with_bias);
  }
  while (plan->plain.plan && !graph_run(&plan->plain, data, OUTPUT + 1)) {
    plan->is_made = false; // Choosing may fail.
    graph_choose_engine(&plan->plain, rules_for(&key, false));
    plan->is_made = true;
  }
  if (plan->plain.plan && bias) {
    cuda_add_bias(convolution->output, bias);
  }
  return plan->plain.plan != NULL;
}
