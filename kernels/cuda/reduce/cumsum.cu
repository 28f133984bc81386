// Running sums, in float64 or int64 as on the CPU.
//
// Many or short slices get a thread each. A long one is cut into segments with a block each: one launch finds their
// totals, and the next scans each from the sum of those before it.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/primitives.h"
#include "kernels/cuda/warps.cuh"

enum { INPUT, OUTPUT };
enum { LEAST_SEGMENT = 16 * BLOCK_THREADS, MOST_SEGMENTS = 1024 };

struct Scan {
  const void *input;
  void *output;
  DType dtype;
  int64_t length, input_stride, output_stride, segment_length;
  OffsetCalculator<2> slices;
};

template <typename T> DEVICE T element(const Scan &scan, const Offsets<2> &slice, int64_t i) {
  return load_as<T>(scan.input, scan.dtype, slice.of[INPUT] + i * scan.input_stride);
}

template <typename T> static __global__ void scan_by_thread(IN_PLACE Scan scan) {
  FOR_EACH_IN_GRID(index, scan.slices.count) {
    Offsets<2> slice = offsets_at(scan.slices, index);
    T sum = 0;
    for (int64_t i = 0; i < scan.length; i++) {
      sum = math_add(sum, element<T>(scan, slice, i));
      store_as(scan.output, scan.dtype, slice.of[OUTPUT] + i * scan.output_stride, sum);
    }
  }
}

template <typename T> static __global__ void total_segments(IN_PLACE Scan scan, T *totals) {
  int64_t begin = blockIdx.y * scan.segment_length, end = lesser(begin + scan.segment_length, scan.length);
  for (int64_t index = blockIdx.x; index < scan.slices.count; index += gridDim.x) {
    Offsets<2> slice = offsets_at(scan.slices, index);
    T sum = 0;
    for (int64_t i = begin + threadIdx.x; i < end; i += BLOCK_THREADS) {
      sum = math_add(sum, element<T>(scan, slice, i));
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) {
      totals[index * gridDim.y + blockIdx.y] = sum;
    }
  }
}

template <typename T> DEVICE T warp_scan(T value) {
  for (int distance = 1; distance < WARP_THREADS; distance *= 2) {
    T before = __shfl_up_sync(ALL_LANES, value, distance);
    value = lane_index() >= distance ? math_add(before, value) : value;
  }
  return value;
}

template <typename T> static __global__ void scan_segments(IN_PLACE Scan scan, const T *totals) {
  int64_t begin = blockIdx.y * scan.segment_length, end = lesser(begin + scan.segment_length, scan.length);
  for (int64_t index = blockIdx.x; index < scan.slices.count; index += gridDim.x) {
    Offsets<2> slice = offsets_at(scan.slices, index);
    T carry = 0;
    for (unsigned segment = threadIdx.x; segment < blockIdx.y; segment += BLOCK_THREADS) {
      carry = math_add(carry, totals[index * gridDim.y + segment]);
    }
    carry = block_sum(carry);
    for (int64_t first = begin; first < end; first += BLOCK_THREADS) {
      int64_t i = first + threadIdx.x;
      T own = warp_scan(i < end ? element<T>(scan, slice, i) : 0);
      T of_warps = exchange_between_warps(__shfl_sync(ALL_LANES, own, WARP_THREADS - 1), (T)0);
      T before = warp_sum(lane_index() < warp_index() ? of_warps : 0);
      if (i < end) {
        T sum = math_add(math_add(carry, before), own);
        store_as(scan.output, scan.dtype, slice.of[OUTPUT] + i * scan.output_stride, sum);
      }
      carry = math_add(carry, warp_sum(of_warps));
    }
  }
}

template <typename T> static void launch_scan(const Scan &scan) {
  int64_t slices = scan.slices.count;
  if (scan.length <= WARP_THREADS || (scan.input_stride > 1 && slices >= scan.length)) {
    launch(scan_by_thread<T>, blocks_for(slices), BLOCK_THREADS, 0, scan);
    return;
  }
  dim3 grid(blocks_for(slices, 1), (unsigned)divide_up(scan.length, scan.segment_length));
  T *totals = NULL;
  if (grid.y > 1) {
    totals = (T *)cuda_scratch(slices * grid.y * (int64_t)sizeof(T));
    launch(total_segments<T>, grid, BLOCK_THREADS, 0, scan, totals);
  }
  launch(scan_segments<T>, grid, BLOCK_THREADS, 0, scan, totals);
}

void cuda_cumsum(const Array *output, const Array *input, int dim) {
  const Array *arrays[] = {input, output};
  int64_t length = length_along(input, dim);
  Scan scan = {input->data,
               output->data,
               input->dtype,
               length,
               stride_along(input, dim),
               stride_along(output, dim),
               greater(LEAST_SEGMENT, divide_up(length, MOST_SEGMENTS)),
               offset_calculator<2>(plan_slices(arrays, 2, dim))};
  if (dtype_is_real(input->dtype)) {
    launch_scan<double>(scan);
  } else {
    launch_scan<int64_t>(scan);
  }
}
