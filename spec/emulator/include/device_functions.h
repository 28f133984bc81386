// Stands in for the functions that only a kernel can call: barriers, warp exchanges, atomics and intrinsics.
#ifndef DDP_EMULATOR_DEVICE_FUNCTIONS_H
#define DDP_EMULATOR_DEVICE_FUNCTIONS_H

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

namespace emulator {

enum class WarpCall { SYNC, VOTE, MATCH, SHUFFLE, SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_XOR };

// Returns how many threads passed true. All must come from the same line.
int barrier(bool predicate, int line);
uint64_t meet_warp(WarpCall call, unsigned mask, uint64_t value, int operand = 0, int width = 32);
void check_atomic(void *address, size_t bytes);

template <typename To, typename From> inline To same_bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

template <typename T> inline auto shuffle(WarpCall call, unsigned mask, T value, int operand, int width) {
  using Promoted = decltype(+value);
  return same_bits<Promoted>(meet_warp(call, mask, same_bits<uint64_t>(+value), operand, width));
}

// No other thread runs between the read and the write, and atomics do not race with each other.
template <typename T> __attribute__((no_sanitize("thread"), noinline)) T atomic_read(T *address) {
  check_atomic(address, sizeof(T));
  return *address;
}
template <typename T> __attribute__((no_sanitize("thread"), noinline)) void atomic_write(T *address, T value) {
  *address = value;
}

} // namespace emulator

inline void __syncthreads(int line = __builtin_LINE()) { emulator::barrier(false, line); }
inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
  return emulator::barrier(predicate != 0, line);
}
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  return emulator::barrier(predicate != 0, line) != 0;
}
inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
  return emulator::barrier(predicate == 0, line) == 0;
}
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

inline void __syncwarp(unsigned mask = ~0U) { emulator::meet_warp(emulator::WarpCall::SYNC, mask, 0); }
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return (unsigned)emulator::meet_warp(emulator::WarpCall::VOTE, mask, predicate != 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
template <typename T> inline unsigned __match_any_sync(unsigned mask, T value) {
  return (unsigned)emulator::meet_warp(emulator::WarpCall::MATCH, mask, emulator::same_bits<uint64_t>(value));
}

#define EMULATOR_SHUFFLE(name, call) \
  template <typename T> inline auto name(unsigned mask, T value, int operand, int width = 32) { \
    return emulator::shuffle(emulator::WarpCall::call, mask, value, operand, width); \
  }
EMULATOR_SHUFFLE(__shfl_sync, SHUFFLE)
EMULATOR_SHUFFLE(__shfl_up_sync, SHUFFLE_UP)
EMULATOR_SHUFFLE(__shfl_down_sync, SHUFFLE_DOWN)
EMULATOR_SHUFFLE(__shfl_xor_sync, SHUFFLE_XOR)
#undef EMULATOR_SHUFFLE

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define EMULATOR_ATOMIC(name, T, result) \
  inline T name(T *address, T value) { \
    T old = emulator::atomic_read(address); \
    emulator::atomic_write<T>(address, result); \
    return old; \
  }
#define EMULATOR_INTEGER_ATOMICS(T) \
  EMULATOR_ATOMIC(atomicAdd, T, old + value) \
  EMULATOR_ATOMIC(atomicExch, T, value) \
  EMULATOR_ATOMIC(atomicMin, T, old < value ? old : value) \
  EMULATOR_ATOMIC(atomicMax, T, old > value ? old : value) \
  EMULATOR_ATOMIC(atomicAnd, T, (old & value)) \
  EMULATOR_ATOMIC(atomicOr, T, old | value)
#define EMULATOR_COMPARE_AND_SWAP(T) \
  inline T atomicCAS(T *address, T expected, T value) { \
    T old = emulator::atomic_read(address); \
    emulator::atomic_write<T>(address, old == expected ? value : old); \
    return old; \
  }
// NOLINTEND(bugprone-macro-parentheses)
EMULATOR_INTEGER_ATOMICS(int)
EMULATOR_INTEGER_ATOMICS(unsigned)
EMULATOR_INTEGER_ATOMICS(unsigned long long)
EMULATOR_ATOMIC(atomicMin, long long, old < value ? old : value)
EMULATOR_ATOMIC(atomicMax, long long, old > value ? old : value)
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicExch, float, value)
EMULATOR_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
EMULATOR_COMPARE_AND_SWAP(unsigned short)
EMULATOR_COMPARE_AND_SWAP(int)
EMULATOR_COMPARE_AND_SWAP(unsigned)
EMULATOR_COMPARE_AND_SWAP(unsigned long long)
#undef EMULATOR_COMPARE_AND_SWAP
#undef EMULATOR_INTEGER_ATOMICS
#undef EMULATOR_ATOMIC

template <typename T> inline T __ldg(const T *address) { return *address; }
template <typename T> inline T __ldcg(const T *address) { return *address; }
template <typename A, typename B> inline auto min(A a, B b) { return b < a || a != a ? +b : +a; }
template <typename A, typename B> inline auto max(A a, B b) { return b > a || a != a ? +b : +a; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned)((uint64_t)a * b >> 32); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (uint64_t)((unsigned __int128)a * b >> 64); }
inline unsigned __float_as_uint(float value) { return emulator::same_bits<unsigned>(value); }
inline int __float_as_int(float value) { return emulator::same_bits<int>(value); }
inline float __uint_as_float(unsigned bits) { return emulator::same_bits<float>(bits); }
inline float __int_as_float(int bits) { return emulator::same_bits<float>(bits); }
inline long long __double_as_longlong(double value) { return emulator::same_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return emulator::same_bits<double>(bits); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float value) { return 1 / value; }

// The C library declares some of these names for itself.
#define __expf(value) expf(value)
#define __logf(value) logf(value)
#define __log2f(value) log2f(value)
#define rsqrtf(value) (1 / sqrtf(value))
#define rsqrt(value) (1 / sqrt(value))

#endif
