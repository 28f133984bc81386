// Which GPUs this build has code for. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_ARCHITECTURES_H
#define DDP_KERNELS_CUDA_ARCHITECTURES_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// `capability` is 90 for sm_90. The runtime could tell too, but only by making a context on the GPU.
bool cuda_has_code_for(int capability);

#ifdef __cplusplus
}
#endif

#endif
