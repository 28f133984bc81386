// The arguments of attention as its kernels take them, and what they say of one query and one key.
#ifndef DDP_KERNELS_CUDA_NN_ATTENTION_PROBLEM_CUH
#define DDP_KERNELS_CUDA_NN_ATTENTION_PROBLEM_CUH

#include "kernels/attention.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/math/random.h"

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

enum { QUAD = 4 };
typedef Pack<float, QUAD> Quad;

// An array of (batch, heads, length, width).
struct Heads {
  char *data;
  DType dtype;
  int element_bytes;
  int64_t length, width, stride[4];

  __device__ char *row(int64_t batch, int64_t head, int64_t index) const {
    return data + (batch * stride[0] + head * stride[1] + index * stride[2]) * element_bytes;
  }
};

// A head, and the first of some of its rows.
struct Place {
  int64_t batch, head, first;
};

// The dtype is chosen at run time: it matters only while rows are loaded or stored.
DEVICE float feature_of(const Heads &heads, const char *row, int e) {
  return heads.dtype == DTYPE_FLOAT32    ? load((const float *)row + e)
         : heads.dtype == DTYPE_BFLOAT16 ? load((const BFloat16 *)row + e)
                                         : load((const Float16 *)row + e);
}

DEVICE void set_feature(const Heads &heads, char *row, int e, float value) {
  heads.dtype == DTYPE_FLOAT32    ? store((float *)row + e, value)
  : heads.dtype == DTYPE_BFLOAT16 ? store((BFloat16 *)row + e, value)
                                  : store((Float16 *)row + e, value);
}

static inline Heads heads_of(const Array *array) {
  if (!array) {
    return {};
  }
  const int64_t *stride = array->stride;
  return {(char *)array->data, array->dtype,    (int)dtype_size(array->dtype),
          array->shape[2],     array->shape[3], {stride[0], stride[1], stride[2], stride[3]}};
}

struct Problem {
  Heads query, key, value, output, mask, statistics;
  Heads output_grad, query_grad, key_grad, value_grad;
  int64_t batches, heads, sharing;
  float scale;
  bool is_causal;
  AttentionDropout dropout;
  float keep_probability, kept_factor;
};

// `gradients` is NULL in forward.
static inline Problem problem_of(const AttentionGradients *gradients, const Attention *a) {
  const AttentionGradients none = {};
  gradients = gradients ? gradients : &none;
  const int64_t *shape = a->query->shape;
  return {heads_of(a->query),
          heads_of(a->key),
          heads_of(a->value),
          heads_of(a->output),
          heads_of(a->mask),
          heads_of(a->statistics),
          heads_of(gradients->output),
          heads_of(gradients->query),
          heads_of(gradients->key),
          heads_of(gradients->value),
          shape[0],
          shape[1],
          shape[1] / a->key->shape[1],
          (float)a->scale,
          a->is_causal,
          a->dropout,
          (float)(1 - a->dropout.probability),
          (float)dropout_factor_of_kept(a->dropout.probability)};
}

// -infinity for a pair that is hidden, or beyond an end.
DEVICE float score_of(const Problem &p, Place head, int64_t query, int64_t key, float product) {
  if (query >= p.query.length || key >= p.key.length || (p.is_causal && key > query)) {
    return -INFINITY;
  }
  if (!p.mask.data) {
    return product * p.scale;
  }
  const char *entry = p.mask.row(head.batch, head.head, query) + key * p.mask.stride[3] * p.mask.element_bytes;
  if (p.mask.dtype == DTYPE_BOOL) {
    return *entry ? product * p.scale : -INFINITY;
  }
  return product * p.scale + *(const float *)entry;
}

// The place in the dropout's draw of a query's first weight.
DEVICE uint64_t first_draw_of(const Problem &p, Place head, int64_t query) {
  int64_t number = head.batch * p.heads + head.head;
  number = p.dropout.heads ? p.dropout.heads[number] : number;
  return (uint64_t)((number * p.query.length + query) * p.key.length);
}

DEVICE float dropout_factor(const Problem &p, uint32_t word) {
  return unit_float(word) < p.keep_probability ? p.kept_factor : 0;
}

#endif
