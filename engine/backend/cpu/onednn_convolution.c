// Float32 convolution by oneDNN.
//
// Preparing a primitive compiles code, so plans are kept for the shapes that were used last. Activations are used
// where they lie. The weight is reordered, on each call, to or from the layout that the primitive asks for.
#include "backend/cpu/onednn.h"

#ifdef DDP_HAVE_ONEDNN

#include <stdlib.h>
#include <string.h>

#include "backend/cpu/onednn_api.h"
#include "core/allocator.h"
#include "kernels/cpu/parallel.h"

enum { KEPT_PLANS = 256, LARGEST_STEP = 1 << 14 };

// Compared as bytes, so it has no padding.
typedef struct PlanKey {
  int64_t input_shape[4], output_channels, pass, groups, has_bias, threads;
  Window window;
} PlanKey;

typedef enum Role { INPUT, OUTPUT, WEIGHT, SCRATCHPAD, BIAS, USER_WEIGHT, ROLE_COUNT } Role;

typedef struct Plan {
  Object object;
  PlanKey key;
  dnnl_primitive_t convolution; // NULL if the library has no fast kernel.
  dnnl_primitive_t reorder;     // NULL if the weight is right as it is.
  dnnl_memory_t memory[ROLE_COUNT];
  int64_t bytes[ROLE_COUNT];
} Plan;

static dnnl_engine_t engine;
static dnnl_stream_t stream;
static Plan *plans[KEPT_PLANS]; // The most recently used first.

static void plan_destroy(void *self) {
  Plan *plan = self;
  dnnl_primitive_destroy(plan->convolution);
  dnnl_primitive_destroy(plan->reorder);
  for (int role = 0; role < ROLE_COUNT; role++) {
    dnnl_memory_destroy(plan->memory[role]);
  }
  free(plan);
}

static void attributes_destroy(void *attributes) { dnnl_primitive_attr_destroy(attributes); }
static void description_destroy(void *description) { dnnl_primitive_desc_destroy(description); }

static Layout weight_layout(const Convolution *convolution, bool is_chosen_by_library) {
  const int64_t *shape = convolution->weight->shape;
  if (convolution->groups == 1) {
    return layout_new(4, shape, is_chosen_by_library ? dnnl_format_tag_any : dnnl_oihw);
  }
  dnnl_dims_t grouped = {convolution->groups, shape[0] / convolution->groups, shape[1], shape[2], shape[3]};
  return layout_new(5, grouped, is_chosen_by_library ? dnnl_format_tag_any : dnnl_goihw);
}

static ConvolutionLayouts layouts_of(const Convolution *convolution) {
  const WindowAxis *rows = &convolution->window.rows, *columns = &convolution->window.columns;
  return (ConvolutionLayouts){.input = layout_new(4, convolution->input->shape, dnnl_nhwc),
                              .weight = weight_layout(convolution, true),
                              .bias = convolution->bias ? layout_new(1, convolution->bias->shape, dnnl_x) : NULL,
                              .output = layout_new(4, convolution->output->shape, dnnl_nhwc),
                              .stride = {rows->stride, columns->stride},
                              .gaps = {rows->dilation - 1, columns->dilation - 1},
                              .padding = {rows->padding, columns->padding}};
}

// Returns NULL if the library does not implement it.
static dnnl_primitive_desc_t describe(ConvolutionPass pass, const ConvolutionLayouts *layouts,
                                      const_dnnl_primitive_desc_t hint) {
  dnnl_primitive_attr_t attributes = NULL;
  onednn_check(dnnl_primitive_attr_create(&attributes));
  pool_defer(attributes_destroy, attributes);
  onednn_check(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
  dnnl_primitive_desc_t description = NULL;
  dnnl_status_t status = describe_convolution(&description, engine, pass, layouts, hint, attributes);
  if (status == dnnl_unimplemented) {
    return NULL;
  }
  onednn_check(status);
  pool_defer(description_destroy, description);
  return description;
}

static bool is_reference_kernel(const_dnnl_primitive_desc_t description) {
  const char *name = NULL;
  onednn_check(dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, (void *)&name));
  return strncmp(name, "ref", 3) == 0;
}

static void add_memory(Plan *plan, Role role, Layout layout) {
  plan->bytes[role] = layout ? (int64_t)dnnl_memory_desc_get_size(layout) : 0;
  if (plan->bytes[role] > 0) {
    onednn_check(dnnl_memory_create(&plan->memory[role], layout, engine, DNNL_MEMORY_NONE));
  }
}

static void add_reorder(Plan *plan, Layout from, Layout to) {
  dnnl_primitive_desc_t description = NULL;
  onednn_check(dnnl_reorder_primitive_desc_create(&description, from, engine, to, engine, NULL));
  pool_defer(description_destroy, description);
  onednn_check(dnnl_primitive_create(&plan->reorder, description));
}

static Plan *plan_new(const PlanKey *key, ConvolutionPass pass, const Convolution *convolution) {
  if (!engine) {
    onednn_check(dnnl_engine_create(&engine, dnnl_cpu, 0));
  }
  if (!stream) {
    onednn_check(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
  }
  Plan *plan = object_new(sizeof *plan, plan_destroy);
  plan->key = *key;
  ConvolutionLayouts layouts = layouts_of(convolution);
  dnnl_primitive_desc_t description = describe(PASS_FORWARD, &layouts, NULL);
  if (description && pass != PASS_FORWARD) {
    description = describe(pass, &layouts, description);
  }
  if (!description || is_reference_kernel(description)) {
    return plan;
  }
  onednn_check(dnnl_primitive_create(&plan->convolution, description));

  bool writes_weight = pass == PASS_WEIGHT_GRADIENT;
  Layout users = weight_layout(convolution, false);
  Layout chosen =
      dnnl_primitive_desc_query_md(description, writes_weight ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);
  add_memory(plan, INPUT, layouts.input);
  add_memory(plan, OUTPUT, layouts.output);
  add_memory(plan, WEIGHT, chosen);
  add_memory(plan, BIAS, layouts.bias);
  add_memory(plan, SCRATCHPAD, dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
  if (!dnnl_memory_desc_equal(users, chosen)) {
    add_memory(plan, USER_WEIGHT, users);
    add_reorder(plan, writes_weight ? chosen : users, writes_weight ? users : chosen);
  }
  return plan;
}

static const Plan *plan_for(ConvolutionPass pass, const Convolution *convolution) {
  PlanKey key = {.output_channels = convolution->output->shape[1],
                 .pass = pass,
                 .groups = convolution->groups,
                 .has_bias = convolution->bias != NULL,
                 .threads = parallel_threads(),
                 .window = convolution->window};
  memcpy(key.input_shape, convolution->input->shape, sizeof key.input_shape);
  int slot = 0;
  while (slot < KEPT_PLANS && plans[slot] && memcmp(&plans[slot]->key, &key, sizeof key) != 0) {
    slot++;
  }
  if (slot == KEPT_PLANS || !plans[slot]) {
    slot -= slot == KEPT_PLANS;
    Plan *made = plan_new(&key, pass, convolution);
    ASSIGN(plans[slot], made);
  }
  Plan *plan = plans[slot];
  for (; slot > 0; slot--) {
    plans[slot] = plans[slot - 1];
  }
  plans[0] = plan;
  return plan;
}

static void reorder(const Plan *plan, Role from, Role to) {
  if (plan->reorder) {
    dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, plan->memory[from]}, {DNNL_ARG_TO, plan->memory[to]}};
    onednn_check(dnnl_primitive_execute(plan->reorder, stream, 2, arguments));
  }
}

static void *scratch_for(const Plan *plan, Role role) {
  return plan->memory[role] ? allocator_scratch(DEVICE_CPU, plan->bytes[role]) : NULL;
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
  if (convolution->input->dtype != DTYPE_FLOAT32 || !is_ordinary(&convolution->window.rows) ||
      !is_ordinary(&convolution->window.columns)) {
    return false;
  }
  const Plan *plan = plan_for(pass, convolution);
  if (!plan->convolution) {
    return false;
  }
  void *data[ROLE_COUNT] = {[INPUT] = convolution->input->data,
                            [OUTPUT] = convolution->output->data,
                            [WEIGHT] = plan->reorder ? scratch_for(plan, WEIGHT) : convolution->weight->data,
                            [SCRATCHPAD] = scratch_for(plan, SCRATCHPAD),
                            [BIAS] = convolution->bias ? convolution->bias->data : NULL,
                            [USER_WEIGHT] = convolution->weight->data};
  dnnl_exec_arg_t arguments[ROLE_COUNT];
  int count = 0;
  for (int role = 0; role < ROLE_COUNT; role++) {
    if (plan->memory[role]) {
      onednn_check(dnnl_memory_set_data_handle(plan->memory[role], data[role]));
    }
    if (plan->memory[role] && role != USER_WEIGHT) {
      arguments[count++] = (dnnl_exec_arg_t){names[pass][role], plan->memory[role]};
    }
  }
  if (pass != PASS_WEIGHT_GRADIENT) {
    reorder(plan, USER_WEIGHT, WEIGHT);
  }
  onednn_check(dnnl_primitive_execute(plan->convolution, stream, count, arguments));
  if (pass == PASS_WEIGHT_GRADIENT) {
    reorder(plan, WEIGHT, USER_WEIGHT);
  }
  onednn_check(dnnl_stream_wait(stream));
  return true;
}

#else

bool onednn_convolve(ConvolutionPass pass, const Convolution *convolution) {
  (void)pass, (void)convolution;
  return false;
}

#endif
