// A thread's sum of any number of terms. In float32 alone its error would grow with their number, and some GPUs add
// slowly in float64: so short runs are summed as they are, and only the runs' sums in float64.
#ifndef DDP_KERNELS_CUDA_LONG_SUM_CUH
#define DDP_KERNELS_CUDA_LONG_SUM_CUH

#include "kernels/cuda/launch.cuh"
#include "kernels/math/scalar.h"

// float64 and int64 need no help.
template <typename T> struct LongSum {
  T total = 0;

  __device__ void operator+=(T term) { total = math_add(total, term); }
  __device__ T value() const { return total; }
};

template <> struct LongSum<float> {
  enum { RUN_TERMS = 128 };
  double total = 0;
  float run = 0;
  int terms = 0;

  __device__ void operator+=(float term) {
    run += term;
    if (++terms == RUN_TERMS) {
      total += run;
      run = 0;
      terms = 0;
    }
  }
  __device__ float value() const { return (float)(total + run); }
};

#endif
