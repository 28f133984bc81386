// Writes the CUDA C++ of a pass's kernel.
#ifndef DDP_BACKEND_CUDA_FUSION_SOURCE_H
#define DDP_BACKEND_CUDA_FUSION_SOURCE_H

#include "kernels/cuda/fusion/pass.h"

#define PASS_KERNEL_NAME "fused_pass"

// The caller frees it. NULL without memory.
char *pass_source(const PassCode *code);

// What it includes: the project's own files, which the build embeds.
extern const int pass_header_count;
extern const char *const pass_header_names[], *const pass_header_texts[];

#endif
