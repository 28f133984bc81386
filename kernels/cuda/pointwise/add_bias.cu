#include "kernels/cuda/pointwise/add_bias.h"

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"

template <typename S, int N>
static __global__ void add_to_packs(Pack<S, N> *output, const Pack<S, N> *bias, int64_t count, Divisor period) {
  FOR_EACH_IN_GRID(i, count) {
    Pack<S, N> values = output[i], added = bias[i - divide(i, period) * period.size];
    for (int n = 0; n < N; n++) {
      store(&values.at[n], load(&values.at[n]) + load(&added.at[n]));
    }
    output[i] = values;
  }
}

template <typename S, int N> static void add_packs(const Array *output, const Array *bias) {
  int64_t count = array_numel(output) / N;
  launch(add_to_packs<S, N>, blocks_for(count), BLOCK_THREADS, 0, (Pack<S, N> *)output->data,
         (const Pack<S, N> *)bias->data, count, divisor_of(bias->shape[0] / N));
}

template <typename S> static void add_bias(const Array *output, const Array *bias) {
  if (bias->shape[0] % Pack<S>::COUNT == 0 && is_aligned(output->data) && is_aligned(bias->data)) {
    add_packs<S, Pack<S>::COUNT>(output, bias);
  } else {
    add_packs<S, 1>(output, bias);
  }
}

void cuda_add_bias(const Array *output, const Array *bias) { DISPATCH_REAL(output->dtype, add_bias, output, bias); }
