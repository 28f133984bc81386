// Scans, with running values in float64 or int64 as on the CPU.
//
// Many or short slices get a thread each. A long one is cut into segments with a block each: one launch finds their
// totals, the next scans those, and the last scans each segment from the total of all before it.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/primitives.h"
#include "kernels/cuda/warps.cuh"
#include "kernels/math/ordered.h"

enum { INPUT, OUTPUT, EXTRA, SCAN_OPERANDS };
enum { LEAST_SEGMENT = 16 * BLOCK_THREADS, MOST_SEGMENTS = 512 };

// A reverse scan starts at the ends, and has negative strides.
struct Scanning {
  ScanKind kind;
  DType dtype;
  void *data[SCAN_OPERANDS];
  int64_t strides[SCAN_OPERANDS];
  int64_t length, segment_length, segment_count;
  OffsetCalculator<SCAN_OPERANDS> slices;
};

// What a stretch of elements comes to. `extra` is the position of an extreme, or the product of the stretch's factors.
template <typename T> struct Stretch { T value, extra; };

typedef Offsets<SCAN_OPERANDS> Slice;

DEVICE bool gives_positions(const Scanning &work) { return work.kind == SCAN_MAX || work.kind == SCAN_MIN; }

template <typename T> DEVICE Stretch<T> join(const Scanning &work, Stretch<T> earlier, Stretch<T> later) {
  T a = earlier.value, b = later.value;
  switch (work.kind) {
  case SCAN_SUM:
    return {math_add(a, b), 0};
  case SCAN_PRODUCT:
    return {math_mul(a, b), 0};
  case SCAN_LOG_SUM_EXP:
    return {(T)log_add_exp((double)a, (double)b), 0};
  case SCAN_LINEAR:
    return {b + later.extra * a, earlier.extra * later.extra};
  default:
    return math_isnan(b) || (work.kind == SCAN_MAX ? b >= a : b <= a) ? later : earlier;
  }
}

template <typename T> DEVICE Stretch<T> element(const Scanning &work, const Slice &slice, int64_t i) {
  return {load_as<T>(work.data[INPUT], work.dtype, slice.of[INPUT] + i * work.strides[INPUT]),
          work.kind == SCAN_LINEAR && i > 0
              ? load_as<T>(work.data[EXTRA], work.dtype, slice.of[EXTRA] + (i - 1) * work.strides[EXTRA])
              : (T)(i + 1)};
}

template <typename T> DEVICE void write_result(const Scanning &work, const Slice &slice, int64_t i, Stretch<T> all) {
  store_as(work.data[OUTPUT], work.dtype, slice.of[OUTPUT] + i * work.strides[OUTPUT], all.value);
  if (gives_positions(work)) {
    ((int64_t *)work.data[EXTRA])[slice.of[EXTRA] + i * work.strides[EXTRA]] = (int64_t)all.extra;
  }
}

template <typename T> static __global__ void scan_by_thread(IN_PLACE Scanning work) {
  FOR_EACH_IN_GRID(index, work.slices.count) {
    Slice slice = offsets_at(work.slices, index);
    Stretch<T> all = element<T>(work, slice, 0);
    write_result(work, slice, 0, all);
    for (int64_t i = 1; i < work.length; i++) {
      all = join(work, all, element<T>(work, slice, i));
      write_result(work, slice, i, all);
    }
  }
}

// Returns what the block's elements come to up to this thread's, and leaves in `total` what they all come to.
template <typename T> DEVICE Stretch<T> block_scan(const Scanning &work, Stretch<T> own, Stretch<T> *total) {
  __shared__ Stretch<T> of_warp[BLOCK_THREADS / WARP_THREADS];
  bool has_extra = work.kind == SCAN_LINEAR || gives_positions(work);
  for (int distance = 1; distance < WARP_THREADS; distance *= 2) {
    Stretch<T> before = {__shfl_up_sync(ALL_LANES, own.value, distance), 0};
    before.extra = has_extra ? __shfl_up_sync(ALL_LANES, own.extra, distance) : 0;
    own = lane_index() >= distance ? join(work, before, own) : own;
  }
  if (lane_index() == WARP_THREADS - 1) {
    of_warp[warp_index()] = own;
  }
  __syncthreads();
  *total = of_warp[0];
  for (int warp = 1; warp < BLOCK_THREADS / WARP_THREADS; warp++) {
    own = warp == warp_index() ? join(work, *total, own) : own;
    *total = join(work, *total, of_warp[warp]);
  }
  __syncthreads(); // The next call writes the same memory.
  return own;
}

// With `writes`, `totals` holds what each slice comes to at the end of each segment. Without, it gets the segments' own
// totals. Threads beyond the end repeat the last element, which spoils only the last total, and nothing reads that.
template <typename T> static __global__ void scan_segments(IN_PLACE Scanning work, Stretch<T> *totals, bool writes) {
  int64_t begin = blockIdx.y * work.segment_length, end = lesser(begin + work.segment_length, work.length);
  for (int64_t index = blockIdx.x; index < work.slices.count; index += gridDim.x) {
    Slice slice = offsets_at(work.slices, index);
    int64_t segment = index * work.segment_count + blockIdx.y;
    bool has_carry = writes && begin > 0;
    Stretch<T> carry = has_carry ? totals[segment - 1] : Stretch<T>{};
    for (int64_t first = begin; first < end; first += BLOCK_THREADS, has_carry = true) {
      int64_t i = first + threadIdx.x;
      Stretch<T> total, own = block_scan(work, element<T>(work, slice, lesser(i, end - 1)), &total);
      if (writes && i < end) {
        write_result(work, slice, i, has_carry ? join(work, carry, own) : own);
      }
      carry = has_carry ? join(work, carry, total) : total;
    }
    if (!writes && threadIdx.x == 0) {
      totals[segment] = carry;
    }
  }
}

template <typename T> static __global__ void scan_totals(IN_PLACE Scanning work, Stretch<T> *totals) {
  FOR_EACH_IN_GRID(index, work.slices.count) {
    Stretch<T> *own = totals + index * work.segment_count, all = own[0];
    for (int64_t segment = 1; segment < work.segment_count; segment++) {
      own[segment] = all = join(work, all, own[segment]);
    }
  }
}

template <typename T> static void launch_scan(const Scanning &work) {
  int64_t slices = work.slices.count;
  if (work.length <= WARP_THREADS || (llabs(work.strides[INPUT]) > 1 && slices >= work.length)) {
    launch(scan_by_thread<T>, blocks_for(slices), BLOCK_THREADS, 0, work);
    return;
  }
  dim3 grid(blocks_for(slices, 1), (unsigned)work.segment_count);
  Stretch<T> *totals = NULL;
  if (grid.y > 1) {
    totals = (Stretch<T> *)cuda_scratch(slices * grid.y * (int64_t)sizeof *totals);
    launch(scan_segments<T>, grid, BLOCK_THREADS, 0, work, totals, false);
    launch(scan_totals<T>, blocks_for(slices), BLOCK_THREADS, 0, work, totals);
  }
  launch(scan_segments<T>, grid, BLOCK_THREADS, 0, work, totals, true);
}

void cuda_scan(const Scan *scan) {
  const Array *arrays[] = {scan->input, scan->output, scan->extra};
  int count = scan->extra ? SCAN_OPERANDS : EXTRA;
  Scanning work = {};
  work.kind = scan->kind;
  work.dtype = scan->input->dtype;
  for (int k = 0; k < count; k++) {
    int64_t stride = arrays[k]->stride[scan->dim], start = scan->is_reverse ? arrays[k]->shape[scan->dim] - 1 : 0;
    work.data[k] = (char *)arrays[k]->data + start * stride * dtype_size(arrays[k]->dtype);
    work.strides[k] = scan->is_reverse ? -stride : stride;
  }
  work.length = scan->input->shape[scan->dim];
  work.segment_length = greater(LEAST_SEGMENT, divide_up(work.length, MOST_SEGMENTS * BLOCK_THREADS) * BLOCK_THREADS);
  work.segment_count = divide_up(work.length, work.segment_length);
  work.slices = offset_calculator<SCAN_OPERANDS>(plan_slices(arrays, count, scan->dim));
  if (dtype_is_real(work.dtype)) {
    launch_scan<double>(work);
  } else {
    launch_scan<int64_t>(work);
  }
}
