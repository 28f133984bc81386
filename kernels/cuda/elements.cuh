// Loads and stores of every dtype, and the step from a DType to a template.
//
// A kernel is a template on the stored type S, computes in Arithmetic<S>, and touches memory through `load` and
// `store`. Where speed matters less than code size, `load_as` and `store_as` take the dtype at run time.
#ifndef DDP_KERNELS_CUDA_ELEMENTS_CUH
#define DDP_KERNELS_CUDA_ELEMENTS_CUH

#include "kernels/cuda/launch.cuh"
#include "kernels/math/elements.h"

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <typename S> struct ArithmeticOf { typedef float Type; };
template <> struct ArithmeticOf<double> { typedef double Type; };
template <> struct ArithmeticOf<int64_t> { typedef int64_t Type; };
template <typename S> using Arithmetic = typename ArithmeticOf<S>::Type;

DEVICE float load(const float *from) { return *from; }
DEVICE double load(const double *from) { return *from; }
DEVICE int64_t load(const int64_t *from) { return *from; }
DEVICE float load(const BFloat16 *from) { return float_of_bfloat16(from->bits); }
DEVICE void store(float *to, float value) { *to = value; }
DEVICE void store(double *to, double value) { *to = value; }
DEVICE void store(int64_t *to, int64_t value) { *to = value; }

#ifdef __CUDA_ARCH__
DEVICE float load(const Float16 *from) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(from->bits));
  return value;
}
DEVICE void store(Float16 *to, float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to->bits) : "f"(value)); }
#else
DEVICE float load(const Float16 *from) { return float_of_float16(from->bits); }
DEVICE void store(Float16 *to, float value) { to->bits = float16_of_float(value); }
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
DEVICE void store(BFloat16 *to, float value) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to->bits) : "f"(value)); }
#else
DEVICE void store(BFloat16 *to, float value) { to->bits = bfloat16_of_float(value); }
#endif

// Neighbouring elements that one instruction moves. Its address must be a multiple of its size.
template <typename S, int N = VECTOR_BYTES / sizeof(S)> struct alignas(N * sizeof(S)) Pack {
  enum { COUNT = N };
  S at[N];
};

PORTABLE bool is_aligned(const void *data, size_t bytes = VECTOR_BYTES) { return (uintptr_t)data % bytes == 0; }

// T is float, double or int64_t.
template <typename T> DEVICE T load_as(const void *data, DType dtype, int64_t offset);

#define LOAD_CASE(name, enumerator, Stored, Own, T) \
  case enumerator: \
    return decode_##name##_##T(((const Stored *)data)[offset]);
#define STORE_CASE(name, enumerator, Stored, Own, T) \
  case enumerator: \
    ((Stored *)data)[offset] = encode_##name##_##T(value); \
    break;
#define DEFINE_ACCESS(T) \
  template <> __device__ __forceinline__ T load_as<T>(const void *data, DType dtype, int64_t offset) { \
    switch (dtype) { ELEMENT_TYPES(LOAD_CASE, T) } \
    return 0; \
  } \
  DEVICE void store_as(void *data, DType dtype, int64_t offset, T value) { \
    switch (dtype) { ELEMENT_TYPES(STORE_CASE, T) } \
  }
DEFINE_ACCESS(float)
DEFINE_ACCESS(double)
DEFINE_ACCESS(int64_t)
#undef DEFINE_ACCESS
#undef STORE_CASE
#undef LOAD_CASE

// Calls function<S>(...) with the stored type of a real dtype.
#define DISPATCH_REAL(dtype, function, ...) \
  ((dtype) == DTYPE_FLOAT32    ? function<float>(__VA_ARGS__) \
   : (dtype) == DTYPE_BFLOAT16 ? function<BFloat16>(__VA_ARGS__) \
   : (dtype) == DTYPE_FLOAT16  ? function<Float16>(__VA_ARGS__) \
                               : function<double>(__VA_ARGS__))

// Calls function<T>(...) with the arithmetic type of any dtype.
#define DISPATCH_ARITHMETIC(dtype, function, ...) \
  (!dtype_is_real(dtype)      ? function<int64_t>(__VA_ARGS__) \
   : (dtype) == DTYPE_FLOAT64 ? function<double>(__VA_ARGS__) \
                              : function<float>(__VA_ARGS__))

#endif
