// The kernels of the exchange stream. Any thread may launch them, so they return a status. Valid as C and CUDA C++.
#ifndef DDP_KERNELS_CUDA_DISTRIBUTED_COMBINE_H
#define DDP_KERNELS_CUDA_DISTRIBUTED_COMBINE_H

#include "kernels/cuda/runtime.h"
#include "kernels/primitives.h"

#ifdef __cplusplus
extern "C" {
#endif

// `count` real numbers from each of `ranks` ranks. Those of rank r start `r * pitch` elements into `received`, but
// for this rank's, which are at `own`. The result may be there too.
typedef struct Contributions {
  Reduction kind; // A maximum or a minimum.
  DType dtype;
  const void *own, *received;
  void *result;
  int64_t count, pitch;
  int rank, ranks;
} Contributions;

// As on the host, a NaN wins every comparison.
cudaError_t cuda_find_extremes(const Contributions *contributions, cudaStream_t stream);

// Of dense real numbers, in place.
cudaError_t cuda_divide(void *data, DType dtype, int64_t count, double divisor, cudaStream_t stream);

// Writes a number to mapped host memory when the stream gets there.
cudaError_t cuda_report_progress(uint64_t *counter, uint64_t value, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
