#include "kernels/cuda/distributed/combine.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/math/scalar.h"

static dim3 grid_for(int64_t count) {
  enum { MOST_BLOCKS = 2048 };
  return dim3((unsigned)lesser(divide_up(count, BLOCK_THREADS), MOST_BLOCKS));
}

template <typename S> static __global__ void find_extremes(Contributions from) {
  typedef Arithmetic<S> T;
  FOR_EACH_IN_GRID(i, from.count) {
    T extreme = 0;
    for (int rank = 0; rank < from.ranks; rank++) {
      T value = load((rank == from.rank ? (const S *)from.own : (const S *)from.received + rank * from.pitch) + i);
      // NOLINTNEXTLINE(misc-redundant-expression): the test for NaN.
      if (rank == 0 || value != value || (from.kind == REDUCE_MAX ? value > extreme : value < extreme)) {
        extreme = value;
      }
    }
    store((S *)from.result + i, extreme);
  }
}

template <typename S> static cudaError_t launch_extremes(Contributions contributions, cudaStream_t stream) {
  void *arguments[] = {&contributions};
  return cudaLaunchKernel(find_extremes<S>, grid_for(contributions.count), dim3(BLOCK_THREADS), arguments, 0, stream);
}

cudaError_t cuda_find_extremes(const Contributions *contributions, cudaStream_t stream) {
  return DISPATCH_REAL(contributions->dtype, launch_extremes, *contributions, stream);
}

template <typename S> static __global__ void divide_all(S *data, int64_t count, double divisor) {
  FOR_EACH_IN_GRID(i, count) { store(data + i, load(data + i) / (Arithmetic<S>)divisor); }
}

template <typename S> static cudaError_t launch_divide(void *data, int64_t count, double divisor, cudaStream_t stream) {
  S *elements = (S *)data;
  void *arguments[] = {(void *)&elements, &count, &divisor};
  return cudaLaunchKernel(divide_all<S>, grid_for(count), dim3(BLOCK_THREADS), arguments, 0, stream);
}

cudaError_t cuda_divide(void *data, DType dtype, int64_t count, double divisor, cudaStream_t stream) {
  return DISPATCH_REAL(dtype, launch_divide, data, count, divisor, stream);
}

static __global__ void write_counter(uint64_t *counter, uint64_t value) { *counter = value; }

cudaError_t cuda_report_progress(uint64_t *counter, uint64_t value, cudaStream_t stream) {
  void *arguments[] = {&counter, &value};
  return cudaLaunchKernel(write_counter, dim3(1), dim3(1), arguments, 0, stream);
}
