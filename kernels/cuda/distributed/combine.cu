#include "kernels/cuda/distributed/combine.h"
#include "kernels/cuda/elements.cuh"
#include "kernels/math/scalar.h"

template <typename S> static __global__ void combine_ranks(Contributions from) {
  typedef Arithmetic<S> T;
  FOR_EACH_IN_GRID(i, from.count) {
    T total = 0;
    for (int rank = 0; rank < from.ranks; rank++) {
      T value = load((rank == from.rank ? (const S *)from.own : (const S *)from.received + rank * from.pitch) + i);
      // NOLINTNEXTLINE(misc-redundant-expression): the test for NaN.
      bool wins = value != value || (from.kind == REDUCE_MAX ? value > total : value < total);
      if (rank > 0 && from.kind == REDUCE_SUM) {
        total += value;
      } else if (rank == 0 || wins) {
        total = value;
      }
    }
    store((S *)from.result + i, total / (T)from.divisor);
  }
}

template <typename S> static cudaError_t launch_combine(Contributions contributions, cudaStream_t stream) {
  enum { MOST_BLOCKS = 2048 };
  unsigned blocks = (unsigned)lesser(divide_up(contributions.count, BLOCK_THREADS), MOST_BLOCKS);
  void *arguments[] = {&contributions};
  return cudaLaunchKernel(combine_ranks<S>, dim3(blocks), dim3(BLOCK_THREADS), arguments, 0, stream);
}

cudaError_t cuda_combine(const Contributions *contributions, cudaStream_t stream) {
  return DISPATCH_REAL(contributions->dtype, launch_combine, *contributions, stream);
}

static __global__ void write_counter(uint64_t *counter, uint64_t value) { *counter = value; }

cudaError_t cuda_report_progress(uint64_t *counter, uint64_t value, cudaStream_t stream) {
  void *arguments[] = {&counter, &value};
  return cudaLaunchKernel(write_counter, dim3(1), dim3(1), arguments, 0, stream);
}
