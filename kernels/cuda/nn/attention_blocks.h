// What attention needs around batched matrix products: see engine/backend/cuda/attention.c. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_ATTENTION_BLOCKS_H
#define DDP_KERNELS_CUDA_NN_ATTENTION_BLOCKS_H

#include "kernels/attention.h"

#ifdef __cplusplus
extern "C" {
#endif

// Each row of a matrix is a multiple of this long, as the tensor cores' fastest kernels need.
enum { ATTENTION_ROW_UNIT = 8, MOST_PACKED_ARRAYS = 4 };

// Heads (B, H, L, E) and their copy as contiguous matrices (B * H / sharing, rows, columns). The heads that share keys
// are interleaved: row r is position r / sharing of head r % sharing of its group.
typedef struct PackedHeads {
  const Array *heads;
  Array matrices;
  int64_t sharing;
} PackedHeads;

// Either writes zeros where its source has no such row or column.
void cuda_pack_heads(const PackedHeads *arrays, int count);
void cuda_unpack_heads(const PackedHeads *arrays, int count);

// Some rows of some of the queries' matrices, by their first keys. All arrays are contiguous and of one shape. Those
// that are read are float32, and those that are written may be the same memory if they are float32 too.
typedef struct AttentionBlock {
  int64_t first_matrix, first_row;
  Array products, weights;           // query * key' is read, and the weights after dropout are written.
  Array weight_grads, product_grads; // In backward, their gradients are read and written.
} AttentionBlock;

// With NULL for `gradients` it is forward, and writes the statistics.
void cuda_attention_weights(const AttentionBlock *block, const AttentionGradients *gradients,
                            const Attention *attention);

#ifdef __cplusplus
}
#endif

#endif
