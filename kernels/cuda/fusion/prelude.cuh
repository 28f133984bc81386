// NVRTC has no C library, and takes no host code. It is given this in place of those headers and of launch.cuh.
#ifndef DDP_KERNELS_CUDA_FUSION_PRELUDE_CUH
#define DDP_KERNELS_CUDA_FUSION_PRELUDE_CUH

#ifdef __CUDACC_RTC__
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
typedef unsigned long uintptr_t;

#define INT32_MAX 2147483647
#define INT64_MAX 9223372036854775807L
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define M_2_SQRTPI 1.12837916709551257390
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_PI_2 (M_PI / 2)
#define M_PI_4 (M_PI / 4)

#define DYNAMIC_SHARED(T, name) extern __shared__ T name[]
#endif

#define DEVICE static __device__ __forceinline__
enum { WARP_THREADS = 32, VECTOR_BYTES = 16 };

#endif
