// Sums, products and extremes over any dimensions, in an order that the shapes alone decide.
//
// A block's threads form teams, one for each output. Neighbouring threads read neighbouring memory: they are of one
// team if the reduced dimensions are the inner ones, and of different teams otherwise. When there are too few outputs
// to fill the GPU, several blocks share each, and a second launch reduces their results.
#include <type_traits>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/primitives.h"
#include "kernels/cuda/warps.cuh"

enum { INPUT, OUTPUT };
enum { LOADS_AT_ONCE = 8, MOST_LOADS_UNSHARED = 64, LEAST_LOADS_SHARED = 16, BUSY_BLOCKS = 8, MOST_SHARES = 2048 };

struct Reducing {
  Reduction reduction;
  const void *input;
  void *output;
  DType input_dtype, output_dtype;
  double scale;
  int team_size, member_step; // The members of a team are `member_step` threads apart.
  // With shares, the first launch writes these, by output and then by share, and the second reads them.
  void *shared_values;
  int64_t *shared_positions;
  OffsetCalculator<2> kept;
  OffsetCalculator<1> reduced;
};

template <typename T> struct Sum {
  typedef T Value;
  T value;

  DEVICE Sum of(T value, int64_t) { return {value}; }
  DEVICE Sum start(Sum) { return {0}; }
  DEVICE Sum join(Reduction, Sum a, Sum b) { return {math_add(a.value, b.value)}; }
  DEVICE Sum swap(Sum own, int distance) { return {__shfl_xor_sync(ALL_LANES, own.value, distance)}; }
  DEVICE int64_t position_of(Sum) { return 0; }

  // Real sums are kept in float64, which some GPUs add slowly; so a batch is first added pairwise as it is.
  DEVICE Sum of_batch(Reduction, float (&values)[LOADS_AT_ONCE], int64_t, int64_t) {
#pragma unroll
    for (int i = LOADS_AT_ONCE - 1; i > 0; i--) {
      values[i & (i - 1)] += values[i];
    }
    return {values[0]};
  }
};

template <typename T> struct Product {
  typedef T Value;
  T value;

  DEVICE Product of(T value, int64_t) { return {value}; }
  DEVICE Product start(Product) { return {1}; }
  DEVICE Product join(Reduction, Product a, Product b) { return {math_mul(a.value, b.value)}; }
  DEVICE Product swap(Product own, int distance) { return {__shfl_xor_sync(ALL_LANES, own.value, distance)}; }
  DEVICE int64_t position_of(Product) { return 0; }
};

template <typename T> struct Extreme {
  typedef T Value;
  T value;
  int64_t position;

  DEVICE Extreme of(T value, int64_t position) { return {value, position}; }
  // Meeting the first element twice does no harm.
  DEVICE Extreme start(Extreme first) { return first; }
  DEVICE Extreme join(Reduction reduction, Extreme a, Extreme b) {
    bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
    if (a.value == b.value || (a_is_nan && b_is_nan)) {
      return a.position < b.position ? a : b;
    }
    bool wants_largest = reduction == REDUCE_MAX || reduction == REDUCE_ARGMAX;
    return a_is_nan || (wants_largest ? a.value > b.value : a.value < b.value) ? a : b;
  }
  DEVICE Extreme swap(Extreme own, int distance) {
    return {__shfl_xor_sync(ALL_LANES, own.value, distance), __shfl_xor_sync(ALL_LANES, own.position, distance)};
  }
  DEVICE int64_t position_of(Extreme extreme) { return extreme.position; }

  DEVICE Extreme of_batch(Reduction reduction, float (&values)[LOADS_AT_ONCE], int64_t position, int64_t step) {
    Extreme extreme = {values[0], position};
#pragma unroll
    for (int i = 1; i < LOADS_AT_ONCE; i++) {
      extreme = join(reduction, extreme, {values[i], position + i * step});
    }
    return extreme;
  }
};

// S is void where the dtype is left to run time.
template <typename S, typename T> DEVICE T read_input(const Reducing &work, int64_t offset) {
  if constexpr (std::is_void_v<S>) {
    T value = load_as<T>(work.input, work.input_dtype, offset);
    return work.reduction == REDUCE_NANSUM && math_isnan(value) ? 0 : value;
  } else {
    return load((const S *)work.input + offset);
  }
}

template <typename S, typename Total> DEVICE Total read_total(const Reducing &work, int64_t offset, int64_t position) {
  bool is_second_launch = std::is_void_v<S> && work.input == work.shared_values;
  return Total::of(read_input<S, typename Total::Value>(work, offset),
                   is_second_launch ? work.shared_positions[offset] : position);
}

template <typename S, typename Total>
DEVICE Total reduce_own_part(const Reducing &work, int64_t base, int64_t position, int64_t step) {
  Total total = Total::start(read_total<S, Total>(work, base, 0));
  int64_t count = work.reduced.count;
  if constexpr (!std::is_void_v<S>) {
    for (; position + (LOADS_AT_ONCE - 1) * step < count; position += LOADS_AT_ONCE * step) {
      float values[LOADS_AT_ONCE];
#pragma unroll
      for (int i = 0; i < LOADS_AT_ONCE; i++) {
        int64_t own = position + i * step;
        int64_t offset =
            work.reduced.ndim == 1 ? own * work.reduced.dims[0].stride[INPUT] : offsets_at(work.reduced, own).of[INPUT];
        values[i] = read_input<S, float>(work, base + offset);
      }
      total = Total::join(work.reduction, total, Total::of_batch(work.reduction, values, position, step));
    }
  }
  for (; position < count; position += step) {
    int64_t offset = base + offsets_at(work.reduced, position).of[INPUT];
    total = Total::join(work.reduction, total, read_total<S, Total>(work, offset, position));
  }
  return total;
}

// Only a team's first member gets the result.
template <typename Total> DEVICE Total reduce_team(const Reducing &work, Total total, bool is_first_member) {
  __shared__ Total totals[BLOCK_THREADS];
  int span = work.team_size * work.member_step, distance = work.member_step;
  for (; distance < span && distance < WARP_THREADS; distance *= 2) {
    total = Total::join(work.reduction, total, Total::swap(total, distance));
  }
  if (distance < span) {
    totals[threadIdx.x] = total;
    __syncthreads();
    for (int other = distance; is_first_member && other < span; other += distance) {
      total = Total::join(work.reduction, total, totals[threadIdx.x + other]);
    }
    __syncthreads();
  }
  return total;
}

template <typename Total> DEVICE void write_total(const Reducing &work, int64_t offset, Total total) {
  if (work.reduction == REDUCE_ARGMAX || work.reduction == REDUCE_ARGMIN) {
    ((int64_t *)work.output)[offset] = Total::position_of(total) + 1;
  } else if (work.reduction == REDUCE_SUM && !std::is_integral_v<typename Total::Value>) {
    store_as(work.output, work.output_dtype, offset, (double)total.value * work.scale);
  } else {
    store_as(work.output, work.output_dtype, offset, total.value);
  }
}

template <typename S, typename Total> static __global__ void reduce_teams(IN_PLACE Reducing work) {
  int teams = BLOCK_THREADS / work.team_size, thread = (int)threadIdx.x;
  int member = thread / work.member_step % work.team_size;
  int team = work.member_step == 1 ? thread / work.team_size : thread % work.member_step;
  for (int64_t first = (int64_t)blockIdx.x * teams; first < work.kept.count; first += (int64_t)gridDim.x * teams) {
    int64_t output = first + team;
    bool has_output = output < work.kept.count;
    Offsets<2> at = offsets_at(work.kept, has_output ? output : 0);
    int64_t position = has_output ? (int64_t)blockIdx.y * work.team_size + member : work.reduced.count;
    Total total = reduce_own_part<S, Total>(work, at.of[INPUT], position, (int64_t)gridDim.y * work.team_size);
    total = reduce_team(work, total, member == 0);
    if (has_output && member == 0 && gridDim.y > 1) {
      ((typename Total::Value *)work.shared_values)[output * gridDim.y + blockIdx.y] = total.value;
      work.shared_positions[output * gridDim.y + blockIdx.y] = Total::position_of(total);
    } else if (has_output && member == 0) {
      write_total(work, at.of[OUTPUT], total);
    }
  }
}

static void form_teams(Reducing *work) {
  int64_t reduced_stride = work->reduced.dims[0].stride[INPUT], kept_stride = work->kept.dims[0].stride[INPUT];
  int64_t outputs = work->kept.count, count = work->reduced.count;
  if (outputs == 1 || kept_stride == 0 || reduced_stride < kept_stride) {
    work->team_size = power_of_two_above(divide_up(count, count > WARP_THREADS ? 2 : 1), BLOCK_THREADS);
    if (work->team_size > WARP_THREADS && outputs >= (int64_t)cuda_gpu->multiprocessors * BUSY_BLOCKS * 4) {
      work->team_size = WARP_THREADS;
    }
    work->member_step = 1;
  } else {
    int most = BLOCK_THREADS / power_of_two_above(outputs, WARP_THREADS);
    work->team_size = power_of_two_above(divide_up(count, LOADS_AT_ONCE), most);
    work->member_step = BLOCK_THREADS / work->team_size;
  }
}

template <typename S, typename Total> static void launch_teams(Reducing work, DType arithmetic, bool may_share) {
  form_teams(&work);
  unsigned blocks = blocks_for(work.kept.count, BLOCK_THREADS / work.team_size);
  int64_t loads = work.reduced.count / work.team_size, shares = 1;
  if (may_share && loads > MOST_LOADS_UNSHARED) {
    int64_t room = divide_up((int64_t)cuda_gpu->multiprocessors * BUSY_BLOCKS, blocks);
    shares = lesser(lesser(room, MOST_SHARES), loads / LEAST_LOADS_SHARED);
  }
  if (shares > 1) {
    work.shared_positions = (int64_t *)cuda_scratch(2 * work.kept.count * shares * (int64_t)sizeof(int64_t));
    work.shared_values = work.shared_positions + work.kept.count * shares;
  }
  launch(reduce_teams<S, Total>, dim3(blocks, (unsigned)shares), BLOCK_THREADS, 0, work);
  if (shares > 1) {
    work.input = work.shared_values;
    work.input_dtype = arithmetic;
    work.reduction = work.reduction == REDUCE_NANSUM ? REDUCE_SUM : work.reduction;
    work.reduced = {shares, 1, {{divisor_of(shares), {1}}}};
    int64_t stride = shares;
    for (int d = 0; d < work.kept.ndim; d++) {
      work.kept.dims[d].stride[INPUT] = stride;
      stride *= work.kept.dims[d].extent.size;
    }
    launch_teams<void, Total>(work, arithmetic, false);
  }
}

// The commonest dtypes have kernels of their own.
template <typename Total> static void reduce_reals(const Reducing &work, DType arithmetic) {
  if (work.input_dtype == DTYPE_FLOAT32) {
    launch_teams<float, Total>(work, arithmetic, true);
  } else if (work.input_dtype == DTYPE_BFLOAT16) {
    launch_teams<BFloat16, Total>(work, arithmetic, true);
  } else {
    launch_teams<void, Total>(work, arithmetic, true);
  }
}

void cuda_reduce(Reduction reduction, const Array *output, const Array *input, double scale) {
  int64_t kept_shape[MAX_DIMS], reduced_shape[MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) {
    kept_shape[d] = output->shape[d];
    reduced_shape[d] = output->shape[d] == 1 ? input->shape[d] : 1;
  }
  const int64_t *strides[] = {input->stride, output->stride};
  Loop kept, reduced;
  loop_plan(&kept, input->ndim, kept_shape, 2, strides, LOOP_MEMORY_ORDER);
  loop_plan(&reduced, input->ndim, reduced_shape, 1, strides, LOOP_MEMORY_ORDER);
  Reducing work = {reduction,
                   input->data,
                   output->data,
                   input->dtype,
                   output->dtype,
                   scale,
                   0,
                   0,
                   NULL,
                   NULL,
                   offset_calculator<2>(kept),
                   offset_calculator<1>(reduced)};
  if (reduction == REDUCE_PRODUCT && dtype_is_real(output->dtype)) {
    launch_teams<void, Product<double>>(work, DTYPE_FLOAT64, true);
  } else if (reduction == REDUCE_PRODUCT) {
    launch_teams<void, Product<int64_t>>(work, DTYPE_INT64, true);
  } else if ((reduction == REDUCE_SUM && output->dtype == DTYPE_FLOAT64) || reduction == REDUCE_NANSUM) {
    launch_teams<void, Sum<double>>(work, DTYPE_FLOAT64, true);
  } else if (reduction == REDUCE_SUM && dtype_is_real(output->dtype)) {
    reduce_reals<Sum<double>>(work, DTYPE_FLOAT64);
  } else if (reduction == REDUCE_SUM) {
    launch_teams<void, Sum<int64_t>>(work, DTYPE_INT64, true);
  } else if (!dtype_is_real(input->dtype)) {
    launch_teams<void, Extreme<int64_t>>(work, DTYPE_INT64, true);
  } else if (input->dtype == DTYPE_FLOAT64) {
    launch_teams<void, Extreme<double>>(work, DTYPE_FLOAT64, true);
  } else {
    reduce_reals<Extreme<float>>(work, DTYPE_FLOAT32);
  }
}
