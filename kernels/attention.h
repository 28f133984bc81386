// Scaled dot-product attention. Valid as C and as CUDA C++.
//
//   weights = softmax(query * key' * scale + mask),  output = (weights * dropout) * value
//
// The weights are never stored: backward makes them again from two statistics of each query. A query that may see no
// key has weights of 0. Several consecutive query heads may share one head of keys and values.
#ifndef DDP_KERNELS_ATTENTION_H
#define DDP_KERNELS_ATTENTION_H

#include "kernels/primitives.h"

// The dropout factors are never stored either. They are the RANDOM_BERNOULLI draw, in the arithmetic type, that would
// fill the weights of the whole batch in row-major order.
typedef struct AttentionDropout {
  double probability; // 0 for no dropout.
  RandomDraw draw;
  const int64_t
      *heads; // For each of the B * H heads, its number in the whole batch, from 0. NULL if this is the whole.
} AttentionDropout;

PORTABLE double dropout_factor_of_kept(double probability) { return probability < 1 ? 1 / (1 - probability) : 0; }

// Queries, keys, values, the output and their gradients have one real dtype and a last stride of 1. Other strides are
// free.
typedef struct Attention {
  const Array *query;  // (B, H, L, E)
  const Array *key;    // (B, H / sharing, S, E)
  const Array *value;  // (B, H / sharing, S, V)
  const Array *output; // (B, H, L, V)
  const Array *mask;   // (B, H, L, S) or NULL, with any strides: bool, where false hides, or of the arithmetic type.
  AttentionDropout dropout;
  // (B, H, L, 2), contiguous, of the arithmetic type: the largest score m, and 1 / sum(exp(scores - m)); both 0 where
  // no key is seen. They are kept apart because in a log-sum-exp a mask of -1e9 would absorb the sum.
  const Array *statistics;
  bool is_causal; // Query i sees no key after the i-th.
  double scale;
} Attention;

// The output's is given, and the others are written.
typedef struct AttentionGradients {
  const Array *output, *query, *key, *value;
} AttentionGradients;

#endif
