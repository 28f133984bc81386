// Stands in for CUDA C++: its keywords, built-in variables, vector types and kernel launch.
#ifndef DDP_EMULATOR_CUDA_RUNTIME_H
#define DDP_EMULATOR_CUDA_RUNTIME_H

#include "cuda_runtime_api.h"

#ifdef __cplusplus
#include <utility>

#define __CUDA_ARCH_LIST__ 750, 800, 900
#define __host__
#define __device__
#define __global__
#define __constant__ const
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, and thread-local variables lie together, which tells them from all other memory.
#define __shared__ static __thread
#define DYNAMIC_SHARED(T, name) T *name = (T *)emulator::dynamic_shared()

#define EMULATOR_VECTORS(name, T) \
  struct alignas(2 * sizeof(T)) name##2 { \
    T x, y; \
  }; \
  struct name##3 { \
    T x, y, z; \
  }; \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { \
    T x, y, z, w; \
  }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)
#undef EMULATOR_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) : x(width), y(height), z(depth) {}
};

// Constant for as long as any one thread can tell; the scheduler alone sees them change.
#ifndef EMULATOR_SCHEDULER
#pragma GCC visibility push(hidden)
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
#pragma GCC visibility pop
#endif
constexpr int warpSize = 32;

namespace emulator {

void *dynamic_shared();

struct Kernel {
  void (*function)();
  void (*call)(void (*function)(), void **arguments);
  const size_t *sizes, *alignments;
  int parameter_count;
};

cudaError_t launch(const Kernel &launched, dim3 grid, dim3 block, void **given, size_t shared_bytes,
                   cudaStream_t stream);

template <typename Positions, typename... Parameters> struct Caller;
template <size_t... POSITIONS, typename... Parameters> struct Caller<std::index_sequence<POSITIONS...>, Parameters...> {
  __attribute__((no_sanitize("thread", "alignment"))) static void call(void (*function)(), void **arguments) {
    ((void (*)(Parameters...))function)(*(Parameters *)arguments[POSITIONS]...);
  }
};

} // namespace emulator

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*function)(Parameters...), dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  static const size_t sizes[] = {sizeof(Parameters)..., 0}, alignments[] = {alignof(Parameters)..., 0};
  auto call = emulator::Caller<std::index_sequence_for<Parameters...>, Parameters...>::call;
  return emulator::launch({(void (*)())function, call, sizes, alignments, sizeof...(Parameters)}, grid, block,
                          arguments, shared_bytes, stream);
}

#include "device_functions.h"
#endif

#endif
