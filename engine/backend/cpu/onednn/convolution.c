// Float32 and bfloat16 convolution by oneDNN.
//
// Activations are used where they lie. The weight is reordered, on each call, to or from the layout that the primitive
// asks for.
#include "backend/cpu/onednn/onednn.h"

#ifdef DDP_HAVE_ONEDNN

#include "backend/cpu/onednn/plans.h"
#include "kernels/cpu/parallel.h"

enum { LARGEST_STEP = 1 << 14 };

typedef struct ConvolutionKey {
  int64_t input_shape[4], output_shape[4], dtype, weight_dtype, pass, groups, has_bias, threads;
  Window window;
} ConvolutionKey;

_Static_assert(sizeof(ConvolutionKey) <= LONGEST_KEY_BYTES, "the key must fit");

static Layout weight_layout(const ConvolutionKey *key, DType dtype, bool is_chosen_by_library) {
  dnnl_dims_t grouped = {key->groups, key->output_shape[1] / key->groups, key->input_shape[1] / key->groups,
                         key->window.rows.size, key->window.columns.size};
  if (key->groups == 1) {
    return layout_new(4, grouped + 1, dtype, is_chosen_by_library ? dnnl_format_tag_any : dnnl_oihw);
  }
  return layout_new(5, grouped, dtype, is_chosen_by_library ? dnnl_format_tag_any : dnnl_goihw);
}

static ConvolutionLayouts layouts_of(const ConvolutionKey *key, DType weight_dtype) {
  const WindowAxis *rows = &key->window.rows, *columns = &key->window.columns;
  return (ConvolutionLayouts){.input = layout_new(4, key->input_shape, (DType)key->dtype, dnnl_nhwc),
                              .weight = weight_layout(key, weight_dtype, true),
                              .bias = key->has_bias ? layout_new(1, key->output_shape + 1, weight_dtype, dnnl_x) : NULL,
                              .output = layout_new(4, key->output_shape, (DType)key->dtype, dnnl_nhwc),
                              .stride = {rows->stride, columns->stride},
                              .gaps = {rows->dilation - 1, columns->dilation - 1},
                              .padding = {rows->padding, columns->padding}};
}

static const_dnnl_primitive_desc_t describe(ConvolutionPass pass, const ConvolutionLayouts *layouts,
                                            const_dnnl_primitive_desc_t hint) {
  dnnl_primitive_desc_t description = NULL;
  dnnl_status_t status = describe_convolution(&description, onednn_engine(), pass, layouts, hint, plan_attributes());
  return adopt_description(status, description);
}

static void prepare_convolution(Plan *plan, const void *context) {
  const ConvolutionKey *key = context;
  ConvolutionLayouts layouts = layouts_of(key, (DType)key->dtype);
  const_dnnl_primitive_desc_t description = describe(PASS_FORWARD, &layouts, NULL);
  if (description && key->pass != PASS_FORWARD) {
    layouts = layouts_of(key, (DType)key->weight_dtype);
    description = describe((ConvolutionPass)key->pass, &layouts, description);
  }
  if (!plan_add_primitive(plan, description)) {
    return;
  }
  bool writes_weight = key->pass == PASS_WEIGHT_GRADIENT;
  Layout users = weight_layout(key, (DType)key->weight_dtype, false);
  Layout chosen =
      dnnl_primitive_desc_query_md(description, writes_weight ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
  plan_add_memory(plan, INPUT, layouts.input);
  plan_add_memory(plan, OUTPUT, layouts.output);
  plan_add_memory(plan, WEIGHT, chosen);
  plan_add_memory(plan, BIAS, layouts.bias);
  if (!dnnl_memory_desc_equal(users, chosen)) {
    plan_add_memory(plan, USER_WEIGHT, users);
    plan_add_reorder(plan, writes_weight ? chosen : users, writes_weight ? users : chosen);
  }
}

// The library's kernels compute offsets in 32 bits, and are not made for windows that hold only padding.
static bool is_ordinary(const WindowAxis *axis) {
  return axis->padding < window_extent(axis) && axis->stride <= LARGEST_STEP && axis->dilation <= LARGEST_STEP;
}

bool onednn_convolve(ConvolutionPass pass, const Convolution *convolution) {
  static const int names[][USER_WEIGHT] = {
      [PASS_FORWARD] = {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_SCRATCHPAD, DNNL_ARG_BIAS},
      [PASS_INPUT_GRADIENT] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_SCRATCHPAD},
      [PASS_WEIGHT_GRADIENT] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_SCRATCHPAD,
                                DNNL_ARG_DIFF_BIAS}};
  if (convolution->input->dtype == DTYPE_FLOAT64 || !is_ordinary(&convolution->window.rows) ||
      !is_ordinary(&convolution->window.columns)) {
    return false;
  }
  ConvolutionKey key = {.dtype = convolution->input->dtype,
                        .weight_dtype = convolution->weight->dtype,
                        .pass = pass,
                        .groups = convolution->groups,
                        .has_bias = convolution->bias != NULL,
                        .threads = parallel_threads(),
                        .window = convolution->window};
  memcpy(key.input_shape, convolution->input->shape, sizeof key.input_shape);
  memcpy(key.output_shape, convolution->output->shape, sizeof key.output_shape);
  Plan *plan = plan_for(prepare_convolution, &key, sizeof key);
  if (plan->primitive) {
    void *data[ROLE_COUNT] = {[INPUT] = convolution->input->data,
                              [OUTPUT] = convolution->output->data,
                              [WEIGHT] = convolution->weight->data,
                              [BIAS] = convolution->bias ? convolution->bias->data : NULL};
    plan_run(plan, data, names[pass], pass == PASS_WEIGHT_GRADIENT);
  }
  return plan->primitive != NULL;
}

#else

bool onednn_convolve(ConvolutionPass pass, const Convolution *convolution) {
  (void)pass, (void)convolution;
  return false;
}

#endif
