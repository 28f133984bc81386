// The attention of kernels/attention.h on a GPU, in one launch and without tensor cores. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_ATTENTION_H
#define DDP_KERNELS_CUDA_NN_ATTENTION_H

#include "kernels/attention.h"

#ifdef __cplusplus
extern "C" {
#endif

// Whether heads of this width fit into the current GPU's shared memory.
bool cuda_attention_fits_tiles(int64_t width);

// Not for float64. With NULL for `gradients`, it runs forward.
void cuda_attention_in_tiles(const AttentionGradients *gradients, const Attention *attention);

#ifdef __cplusplus
}
#endif

#endif
