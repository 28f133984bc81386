// One way to call oneDNN 2 and 3, which describe memory and primitives differently.
#ifndef DDP_BACKEND_CPU_ONEDNN_API_H
#define DDP_BACKEND_CPU_ONEDNN_API_H

#ifdef DDP_HAVE_ONEDNN

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#include "backend/cpu/onednn/onednn.h"
#include "core/object.h"

static inline void onednn_check(dnnl_status_t status) {
  if (status == dnnl_out_of_memory) {
    fail_with(DDP_OUT_OF_MEMORY,
              "%s%sout of memory inside oneDNN; use a smaller batch or model, or raise the process's memory limit",
              modes.subject ? modes.subject : "", modes.subject ? ": " : "");
  }
  REQUIRE(status == dnnl_success, "oneDNN failed: %s", dnnl_status2str(status));
}

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t Layout;
static inline void layout_destroy(void *layout) { dnnl_memory_desc_destroy(layout); }
#else
typedef const dnnl_memory_desc_t *Layout;
#endif

static inline dnnl_data_type_t onednn_type(DType dtype) { return dtype == DTYPE_BFLOAT16 ? dnnl_bf16 : dnnl_f32; }

// Both describe float32 or bfloat16 memory, until the pool is drained.
static inline Layout layout_new(int ndim, const int64_t *sizes, DType dtype, dnnl_format_tag_t order) {
  dnnl_dims_t shape = {0};
  memcpy(shape, sizes, ndim * sizeof *sizes);
#if DNNL_VERSION_MAJOR >= 3
  dnnl_memory_desc_t layout = NULL;
  onednn_check(dnnl_memory_desc_create_with_tag(&layout, ndim, shape, onednn_type(dtype), order));
  pool_defer(layout_destroy, layout);
#else
  dnnl_memory_desc_t *layout = pool_allocate(1, sizeof *layout);
  onednn_check(dnnl_memory_desc_init_by_tag(layout, ndim, shape, onednn_type(dtype), order));
#endif
  return layout;
}

static inline Layout layout_strided(int ndim, const int64_t *sizes, DType dtype, const int64_t *steps) {
  dnnl_dims_t shape = {0}, strides = {0};
  memcpy(shape, sizes, ndim * sizeof *sizes);
  memcpy(strides, steps, ndim * sizeof *steps);
#if DNNL_VERSION_MAJOR >= 3
  dnnl_memory_desc_t layout = NULL;
  onednn_check(dnnl_memory_desc_create_with_strides(&layout, ndim, shape, onednn_type(dtype), strides));
  pool_defer(layout_destroy, layout);
#else
  dnnl_memory_desc_t *layout = pool_allocate(1, sizeof *layout);
  onednn_check(dnnl_memory_desc_init_by_strides(layout, ndim, shape, onednn_type(dtype), strides));
#endif
  return layout;
}

static inline dnnl_status_t describe_matmul(dnnl_primitive_desc_t *description, dnnl_engine_t engine, Layout left,
                                            Layout right, Layout bias, Layout output,
                                            const_dnnl_primitive_attr_t attributes) {
#if DNNL_VERSION_MAJOR >= 3
  return dnnl_matmul_primitive_desc_create(description, engine, left, right, bias, output, attributes);
#else
  dnnl_matmul_desc_t operation;
  dnnl_status_t status = dnnl_matmul_desc_init(&operation, left, right, bias, output);
  return status == dnnl_success ? dnnl_primitive_desc_create(description, &operation, attributes, engine, NULL)
                                : status;
#endif
}

typedef struct ConvolutionLayouts {
  Layout input, weight, bias, output;
  dnnl_dims_t stride, gaps, padding; // A gap is the dilation less 1.
} ConvolutionLayouts;

// The gradient passes take the forward pass's description as `hint`.
static inline dnnl_status_t describe_convolution(dnnl_primitive_desc_t *description, dnnl_engine_t engine,
                                                 ConvolutionPass pass, const ConvolutionLayouts *of,
                                                 const_dnnl_primitive_desc_t hint,
                                                 const_dnnl_primitive_attr_t attributes) {
#define GEOMETRY of->output, of->stride, of->gaps, of->padding, of->padding
#if DNNL_VERSION_MAJOR >= 3
  switch (pass) {
  case PASS_FORWARD:
    return dnnl_convolution_forward_primitive_desc_create(description, engine, dnnl_forward_training,
                                                          dnnl_convolution_direct, of->input, of->weight, of->bias,
                                                          GEOMETRY, attributes);
  case PASS_INPUT_GRADIENT:
    return dnnl_convolution_backward_data_primitive_desc_create(description, engine, dnnl_convolution_direct, of->input,
                                                                of->weight, GEOMETRY, hint, attributes);
  default:
    return dnnl_convolution_backward_weights_primitive_desc_create(
        description, engine, dnnl_convolution_direct, of->input, of->weight, of->bias, GEOMETRY, hint, attributes);
  }
#else
  dnnl_convolution_desc_t operation;
  dnnl_status_t status;
  switch (pass) {
  case PASS_FORWARD:
    status = dnnl_dilated_convolution_forward_desc_init(&operation, dnnl_forward_training, dnnl_convolution_direct,
                                                        of->input, of->weight, of->bias, GEOMETRY);
    break;
  case PASS_INPUT_GRADIENT:
    status = dnnl_dilated_convolution_backward_data_desc_init(&operation, dnnl_convolution_direct, of->input,
                                                              of->weight, GEOMETRY);
    break;
  default:
    status = dnnl_dilated_convolution_backward_weights_desc_init(&operation, dnnl_convolution_direct, of->input,
                                                                 of->weight, of->bias, GEOMETRY);
  }
  return status == dnnl_success ? dnnl_primitive_desc_create(description, &operation, attributes, engine, hint)
                                : status;
#endif
#undef GEOMETRY
}

#endif
#endif
