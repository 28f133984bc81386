// Binary searches, with a thread for each.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/primitives.h"
#include "kernels/math/ordered.h"

template <typename T>
static __global__ void search_rows(int64_t *places, const T *sorted, int64_t length, IN_PLACE Array values,
                                   Divisor width, bool passes_equals) {
  FOR_EACH_IN_GRID(i, values.shape[0] * width.size) {
    int64_t row = divide(i, width), passed = 0;
    T value = load_as<T>(values.data, values.dtype, row * values.stride[0] + (i - row * width.size) * values.stride[1]);
    for (int64_t candidates = length + 1; candidates > 1; candidates -= candidates / 2) {
      T entry = sorted[row * length + passed + candidates / 2 - 1];
      passed += GOES_PAST(value, entry, passes_equals) ? candidates / 2 : 0;
    }
    places[i] = passed + 1;
  }
}

template <typename T>
static void launch_search(const Array *places, const Array *sorted, const Array *values, bool passes_equals) {
  launch(search_rows<T>, blocks_for(array_numel(values)), BLOCK_THREADS, 0, (int64_t *)places->data,
         (const T *)sorted->data, sorted->shape[1], *values, divisor_of(values->shape[1]), passes_equals);
}

void cuda_search(const Array *places, const Array *sorted, const Array *values, bool passes_equals) {
  DISPATCH_ARITHMETIC(sorted->dtype, launch_search, places, sorted, values, passes_equals);
}
