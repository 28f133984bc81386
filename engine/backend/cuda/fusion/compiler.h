// NVRTC, which is loaded at run time so that the module also works without it.
#ifndef DDP_BACKEND_CUDA_FUSION_COMPILER_H
#define DDP_BACKEND_CUDA_FUSION_COMPILER_H

#include "backend/cuda/fusion/kernel_cache.h"

// Returns why it cannot be used, or NULL. The others need it loaded.
const char *compiler_load(void);

// Stands for all that decides the image for the current GPU: the source, the headers, NVRTC and its options.
XXH128_hash_t compiler_key(const char *source);

// If there is no image, `log` says why.
KernelImage compiler_compile(const char *source, char *log, size_t log_bytes);

#endif
