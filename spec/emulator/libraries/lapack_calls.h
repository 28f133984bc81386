// The work behind the stand-ins for cuSOLVER and for cuBLAS's solvers. Those follow LAPACK, so it does the arithmetic;
// what is checked here is that each call is given device memory of the right extent.
#ifndef DDP_EMULATOR_LIBRARIES_LAPACK_CALLS_H
#define DDP_EMULATOR_LIBRARIES_LAPACK_CALLS_H

#define LAPACK_COMPLEX_STRUCTURE
#define HAVE_LAPACK_CONFIG_H
#include <lapacke.h>

#include <algorithm>
#include <type_traits>

#include "cublas_v2.h"
#include "runtime/emulator.h"

namespace emulator {

// LAPACKE's routine for the type T.
#define LAPACK_FOR(T, name, ...) \
  (emulator::for_type<T>(LAPACKE_s##name##_work, LAPACKE_d##name##_work)(LAPACK_COL_MAJOR, __VA_ARGS__))

template <class T, class Single, class Double> auto for_type(Single for_float, Double for_double) {
  if constexpr (std::is_same_v<T, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

inline bool is_matrix(int rows, int columns, int leading) {
  return rows >= 0 && columns >= 0 && leading >= std::max(1, rows);
}

inline char letter_of(cublasFillMode_t fill) { return fill == CUBLAS_FILL_MODE_UPPER ? 'U' : 'L'; }
inline char letter_of(cublasOperation_t operation) { return operation == CUBLAS_OP_T ? 'T' : 'N'; }

// Returns its argument, or faults unless all of it lies on the stream's GPU.
struct OnDevice {
  cudaStream_t stream;

  template <class T> T *vector(T *data, int64_t length) const {
    require_device_memory(stream, data, length * sizeof(T), "an argument of a solver");
    return data;
  }

  template <class T> T *matrix(T *data, int rows, int columns, int leading) const {
    return vector(data, rows && columns ? (int64_t)(columns - 1) * leading + rows : 0);
  }
};

// Queues `work`, which takes an OnDevice.
template <class Work> void queue_solver(cudaStream_t stream, Work work) {
  if (device_of(stream) != current_device()) {
    fault("a solver was called for a stream of GPU %d while GPU %d is current", device_of(stream), current_device());
  }
  enqueue(stream, [=] { work(OnDevice{stream}); });
}

template <class T> void factor_lu(OnDevice on, int m, int n, T *a, int lda, int *pivots, int *info) {
  *on.vector(info, 1) = LAPACK_FOR(T, getrf, m, n, on.matrix(a, m, n, lda), lda, on.vector(pivots, std::min(m, n)));
}

template <class T>
void solve_lu(OnDevice on, cublasOperation_t operation, int n, int count, const T *a, int lda, const int *pivots, T *b,
              int ldb) {
  LAPACK_FOR(T, getrs, letter_of(operation), n, count, on.matrix(a, n, n, lda), lda, on.vector(pivots, n),
             on.matrix(b, n, count, ldb), ldb);
}

} // namespace emulator

#endif
