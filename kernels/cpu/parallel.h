// The two ways in which a CPU loop goes fast: vector code chosen at run time, and threads.
//
// They do not mix in one function, because the compiler does not clone the body of an OpenMP region. So a loop is a
// VECTORISED function over a range, and parallel_for hands it its ranges. What such a function calls must be
// ALWAYS_INLINE to be compiled for the same processor.
#ifndef DDP_KERNELS_CPU_PARALLEL_H
#define DDP_KERNELS_CPU_PARALLEL_H

#include "kernels/array.h"

// Compiles a static function for AVX-512, for AVX2 with FMA, and for any x86-64. The loader picks one, which it does
// before a thread sanitizer is ready. Other sanitizers learn nothing from the clones, and take long to compile them.
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define VECTORISED
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

// About the number of elements of a light loop that pays for waking a thread.
enum { PARALLEL_GRAIN = 32768 };

// Does the items from `begin` up to, but without, `end`. It must not fail.
typedef void (*RangeFunction)(void *context, int64_t begin, int64_t end);

// The most threads that parallel_for uses; at first, OpenMP's default.
int parallel_threads(void);
void parallel_set_threads(int count);

// The calling thread's number, below parallel_threads(), to pick scratch memory by.
int parallel_thread_index(void);

void parallel_split(int64_t count, int64_t grain, RangeFunction function, void *context);

// Covers 0..count with at most one range for each thread, none shorter than `grain`. A nested call stays on its thread.
static inline void parallel_for(int64_t count, int64_t grain, RangeFunction function, void *context) {
  if (count / 2 >= grain) {
    parallel_split(count, grain, function, context);
  } else if (count > 0) {
    function(context, 0, count);
  }
}

// The grain for items that each touch `elements` elements.
static inline int64_t parallel_grain(int64_t elements) {
  return elements >= PARALLEL_GRAIN ? 1 : PARALLEL_GRAIN / (elements > 0 ? (int)elements : 1);
}

#endif
