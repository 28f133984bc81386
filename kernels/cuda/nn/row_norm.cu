// The norms of kernels/row_norm.h, with a team for each row.
//
// Backward is one launch, whose first blocks sum the parameters' gradients while the others write the input's. A large
// batch is summed in slabs, which a second launch adds up.
#include "kernels/cuda/nn/row_norm.h"

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/long_sum.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/teams.cuh"

enum { SUMMED_COLUMNS = 8, VALUES_PER_THREAD = 32, MOST_SLABS = 64 };

template <typename S> struct Rows {
  S *result;
  const S *input, *grad;
  const Arithmetic<S> *weight, *bias;
  Arithmetic<S> *statistics;
  int64_t samples, groups, channels, places;
  Arithmetic<S> eps;
  bool centers;
  Divisor by_places;

  __device__ int64_t over_places(int64_t i) const { return places == 1 ? i : divide(i, by_places); }
  __device__ int64_t parameter_of(int64_t first, int64_t i) const { return first + over_places(i); }
};

// A block sums `columns` neighbouring parameters over one slab.
template <typename T> struct Sums {
  T *weight, *bias; // (slabs, groups * channels); either may be NULL.
  int64_t slab_samples;
  unsigned columns, blocks_in_slab, blocks;
};

// Only group norm has several places. For the others the constant takes divisions and branches out of the loops.
template <int TEAM, bool HAS_PLACES, typename S> static __global__ void normalize_kernel(Rows<S> rows) {
  typedef Arithmetic<S> T;
  rows.places = HAS_PLACES ? rows.places : 1;
  int64_t length = rows.channels * rows.places;
  FOR_EACH_ROW(row, rows.samples * rows.groups, TEAM, blockIdx.x, gridDim.x) {
    const S *input = rows.input + row * length;
    T mean = 0;
    LongSum<T> values, deviations, squares;
    if (rows.centers) {
      FOR_EACH_IN_ROW(i, length, TEAM) { values += load(input + i); }
      mean = team_sum<TEAM>(values.value()) / (T)length;
    }
    // The second pass measures the rounding error of the first one's mean, and takes it out.
    FOR_EACH_IN_ROW(i, length, TEAM) {
      T deviation = load(input + i) - mean;
      deviations += deviation;
      squares += deviation * deviation;
    }
    T error = rows.centers ? team_sum<TEAM>(deviations.value()) / (T)length : 0;
    T gain = 1 / math_sqrt(math_max(team_sum<TEAM>(squares.value()) / (T)length - error * error, (T)0) + rows.eps);
    mean += error;
    if (threadIdx.x % TEAM == 0) {
      rows.statistics[2 * row] = mean;
      rows.statistics[2 * row + 1] = gain;
    }
    int64_t first = row % rows.groups * rows.channels;
    FOR_EACH_IN_ROW(i, length, TEAM) {
      int64_t p = rows.parameter_of(first, i);
      T normal = (load(input + i) - mean) * gain;
      store(rows.result + row * length + i,
            normal * (rows.weight ? rows.weight[p] : 1) + (rows.bias ? rows.bias[p] : 0));
    }
  }
}

template <int TEAM, typename S> DEVICE void input_gradient(const Rows<S> &rows, int64_t row) {
  typedef Arithmetic<S> T;
  int64_t length = rows.channels * rows.places, start = row * length, first = row % rows.groups * rows.channels;
  T mean = rows.statistics[2 * row], gain = rows.statistics[2 * row + 1];
  LongSum<T> grads, products;
  auto weighted = [&](int64_t i) {
    return load(rows.grad + start + i) * (rows.weight ? rows.weight[rows.parameter_of(first, i)] : 1);
  };
  auto normal = [&](int64_t i) { return (load(rows.input + start + i) - mean) * gain; };
  FOR_EACH_IN_ROW(i, length, TEAM) {
    grads += weighted(i);
    products += weighted(i) * normal(i);
  }
  T offset = rows.centers ? team_sum<TEAM>(grads.value()) / (T)length : 0;
  T projection = team_sum<TEAM>(products.value()) / (T)length;
  FOR_EACH_IN_ROW(i, length, TEAM) {
    store(rows.result + start + i, (weighted(i) - offset - normal(i) * projection) * gain);
  }
}

// Adds the values of all threads whose numbers agree modulo `columns`. The first `columns` threads get the sums.
template <typename T> DEVICE T column_sum(T value, unsigned columns) {
  __shared__ T of_warp[BLOCK_THREADS / WARP_THREADS][SUMMED_COLUMNS];
  for (unsigned distance = WARP_THREADS / 2; distance >= columns; distance /= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, (int)distance);
  }
  if (lane_index() < (int)columns) {
    of_warp[warp_index()][lane_index()] = value;
  }
  __syncthreads();
  for (int warp = 1; threadIdx.x < columns && warp < BLOCK_THREADS / WARP_THREADS; warp++) {
    value += of_warp[warp][threadIdx.x];
  }
  __syncthreads(); // The next call writes the same memory.
  return value;
}

template <typename S, typename T> DEVICE void parameter_gradients(const Rows<S> &rows, const Sums<T> &sums) {
  int64_t parameters = rows.groups * rows.channels, slab = blockIdx.x / sums.blocks_in_slab;
  int64_t p = (int64_t)(blockIdx.x % sums.blocks_in_slab) * sums.columns + threadIdx.x % sums.columns;
  int64_t first = slab * sums.slab_samples, group = p / rows.channels;
  int64_t count = p < parameters ? lesser(sums.slab_samples, rows.samples - first) * rows.places : 0;
  LongSum<T> products, grads;
#pragma unroll 4
  for (int64_t i = threadIdx.x / sums.columns; i < count; i += BLOCK_THREADS / sums.columns) {
    int64_t step = rows.over_places(i), sample = first + step;
    int64_t at = (sample * parameters + p - step) * rows.places + i;
    const T *statistics = rows.statistics + 2 * (sample * rows.groups + group);
    T grad = load(rows.grad + at);
    products += grad * (load(rows.input + at) - statistics[0]) * statistics[1];
    grads += grad;
  }
  T weight = column_sum(products.value(), sums.columns);
  T bias = column_sum(grads.value(), sums.columns);
  bool writes = threadIdx.x < sums.columns && p < parameters;
  if (writes && sums.weight) {
    sums.weight[slab * parameters + p] = weight;
  }
  if (writes && sums.bias) {
    sums.bias[slab * parameters + p] = bias;
  }
}

template <int TEAM, bool HAS_PLACES, typename S>
static __global__ void gradients_kernel(Rows<S> rows, Sums<Arithmetic<S>> sums) {
  rows.places = HAS_PLACES ? rows.places : 1;
  if (blockIdx.x < sums.blocks) {
    parameter_gradients(rows, sums);
    return;
  }
  FOR_EACH_ROW(row, rows.samples * rows.groups, TEAM, blockIdx.x - sums.blocks, gridDim.x - sums.blocks) {
    input_gradient<TEAM>(rows, row);
  }
}

template <typename T> static __global__ void add_slabs_kernel(T *weight, T *bias, Sums<T> sums, int64_t parameters) {
  FOR_EACH_IN_GRID(i, 2 * parameters) {
    T *result = i < parameters ? weight : bias, total = 0;
    const T *parts = (i < parameters ? sums.weight : sums.bias) + i % parameters;
    for (unsigned slab = 0; slab < sums.blocks / sums.blocks_in_slab; slab++) {
      total += parts[slab * parameters];
    }
    if (result) {
      result[i % parameters] = total;
    }
  }
}

template <typename T> static T *elements_or_null(const Array *array) { return array ? (T *)array->data : NULL; }

template <typename S> static Rows<S> rows_of(const Array *result, const Array *grad, const RowNorm *norm) {
  typedef Arithmetic<S> T;
  const int64_t *shape = norm->input->shape;
  return {elements_or_null<S>(result),
          (const S *)norm->input->data,
          elements_or_null<S>(grad),
          elements_or_null<T>(norm->weight),
          elements_or_null<T>(norm->bias),
          (T *)norm->statistics->data,
          shape[0],
          shape[1],
          shape[2],
          shape[3],
          (T)norm->eps,
          norm->centers,
          divisor_of(shape[3])};
}

template <typename S> static bool has_long_rows(const Rows<S> &rows) {
  return rows.channels * rows.places > LONGEST_WARP_ROW;
}

template <typename S> static unsigned row_blocks(const Rows<S> &rows) {
  return blocks_for(rows.samples * rows.groups, has_long_rows(rows) ? 1 : BLOCK_THREADS / WARP_THREADS);
}

#define KERNEL_FOR(rows, kernel) \
  (has_long_rows(rows) ? ((rows).places > 1 ? kernel<BLOCK_THREADS, true, S> : kernel<BLOCK_THREADS, false, S>) \
                       : ((rows).places > 1 ? kernel<WARP_THREADS, true, S> : kernel<WARP_THREADS, false, S>))

template <typename S> static void run_forward(const Array *output, const RowNorm *norm) {
  Rows<S> rows = rows_of<S>(output, NULL, norm);
  launch(KERNEL_FOR(rows, normalize_kernel), row_blocks(rows), BLOCK_THREADS, 0, rows);
}

template <typename S>
static void run_backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm) {
  typedef Arithmetic<S> T;
  Rows<S> rows = rows_of<S>(gradients->input, grad, norm);
  T *weight = elements_or_null<T>(gradients->weight), *bias = elements_or_null<T>(gradients->bias);
  unsigned columns = rows.places == 1 ? SUMMED_COLUMNS : 1;
  int64_t parameters = rows.groups * rows.channels;
  int64_t slab_samples =
      greater(divide_up(BLOCK_THREADS / columns * VALUES_PER_THREAD, rows.places), divide_up(rows.samples, MOST_SLABS));
  unsigned slabs = weight || bias ? (unsigned)divide_up(rows.samples, slab_samples) : 0;
  unsigned blocks_in_slab = (unsigned)divide_up(parameters, columns);
  Sums<T> sums = {weight, bias, slab_samples, columns, blocks_in_slab, slabs * blocks_in_slab};
  if (slabs > 1) {
    sums.weight = (T *)cuda_scratch(2 * slabs * parameters * (int64_t)sizeof(T));
    sums.bias = sums.weight + slabs * parameters;
  }
  launch(KERNEL_FOR(rows, gradients_kernel), sums.blocks + (rows.result ? row_blocks(rows) : 0), BLOCK_THREADS, 0, rows,
         sums);
  if (slabs > 1) {
    launch(add_slabs_kernel<T>, blocks_for(2 * parameters), BLOCK_THREADS, 0, weight, bias, sums, parameters);
  }
}

void cuda_row_norm_forward(const Array *output, const RowNorm *norm) {
  DISPATCH_REAL(output->dtype, run_forward, output, norm);
}

void cuda_row_norm_backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm) {
  DISPATCH_REAL(grad->dtype, run_backward, gradients, grad, norm);
}
