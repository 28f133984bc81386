// The CUDA module's entries that call a library: cuBLASLt, cuSOLVER, cuDNN or NCCL.
#ifndef DDP_BACKEND_CUDA_FAMILIES_H
#define DDP_BACKEND_CUDA_FAMILIES_H

extern const struct MatmulKernels cuda_matmul_kernels;
extern const struct LinalgKernels cuda_linalg;
extern const struct ConvolutionKernels cuda_convolution;
extern const struct AttentionKernels cuda_attention;
extern const struct RecurrentKernels cuda_recurrent;
extern const struct CollectiveKernels cuda_collectives;

#endif
