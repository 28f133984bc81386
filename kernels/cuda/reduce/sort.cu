// A stable sort: a bitonic network orders runs in shared memory, and rounds of merging double their length.
//
// Positions break ties, so no two entries of a slice are equal, and each finds its place in a merge by a search.
#include "kernels/cuda/reduce/sort.cuh"

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/primitives.h"

enum { TILE = 1024 };
enum { INPUT, POSITIONS, SORT_OPERANDS };

struct Sorting {
  const void *input;
  DType dtype;
  bool descending;
  int64_t length, stride;
  int run_length; // A power of two. A tile holds several runs if slices are short.
  int64_t runs_per_slice;
  OffsetCalculator<1> slices;
};

DEVICE bool comes_before(SortEntry a, SortEntry b) { return a.key != b.key ? a.key < b.key : a.position < b.position; }

DEVICE uint64_t key_of(const void *data, DType dtype, int64_t offset) {
  if (!dtype_is_real(dtype)) {
    return (uint64_t)load_as<int64_t>(data, dtype, offset) ^ SORT_KEY_SIGN;
  }
  double value = load_as<double>(data, dtype, offset);
  uint64_t bits = value == 0 ? 0 : bits_of_double(value);
  return value != value ? UINT64_MAX : (bits & SORT_KEY_SIGN ? ~bits : bits | SORT_KEY_SIGN);
}

// Which element a slot of the tiles stands for. Those beyond their slice's end are padding.
DEVICE bool locate(const Sorting &work, int64_t slot, int64_t *slice, int64_t *position) {
  int64_t padded_length = work.runs_per_slice * work.run_length;
  *slice = slot / padded_length;
  *position = slot - *slice * padded_length;
  return *slice < work.slices.count && *position < work.length;
}

static __global__ void sort_runs(IN_PLACE Sorting work, int64_t tiles, SortEntry *sorted) {
  __shared__ SortEntry entries[TILE];
  int thread = (int)threadIdx.x, tile_length = 2 * (int)blockDim.x;
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    int64_t slice, position;
    for (int i = thread; i < tile_length; i += (int)blockDim.x) {
      uint64_t key = UINT64_MAX;
      if (locate(work, tile * tile_length + i, &slice, &position)) {
        key = key_of(work.input, work.dtype, offsets_at(work.slices, slice).of[INPUT] + position * work.stride);
        key = work.descending ? ~key : key;
      }
      entries[i] = {key, position};
    }
    __syncthreads();
    for (int size = 2; size <= work.run_length; size *= 2) {
      for (int distance = size / 2; distance > 0; distance /= 2) {
        int low = 2 * thread - (thread & (distance - 1));
        // Mirroring the first step of each size lets every comparison point the same way.
        int high = distance == size / 2 ? low ^ (size - 1) : low + distance;
        SortEntry a = entries[low], b = entries[high];
        if (comes_before(b, a)) {
          entries[low] = b;
          entries[high] = a;
        }
        __syncthreads();
      }
    }
    for (int i = thread; i < tile_length; i += (int)blockDim.x) {
      if (locate(work, tile * tile_length + i, &slice, &position)) {
        sorted[slice * work.length + position] = entries[i];
      }
    }
  }
}

static __global__ void merge_runs(SortEntry *merged, const SortEntry *runs, int64_t count, Divisor length,
                                  int64_t run_length) {
  FOR_EACH_IN_GRID(i, count) {
    int64_t slice_start = divide(i, length) * length.size, place = i - slice_start;
    int64_t own_run = place & -run_length, other_run = own_run ^ run_length;
    int64_t low = other_run, high = lesser(other_run + run_length, length.size);
    SortEntry entry = runs[i];
    while (low < high) {
      int64_t middle = (low + high) / 2;
      if (comes_before(runs[slice_start + middle], entry)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    merged[slice_start + lesser(own_run, other_run) + (place - own_run) + (low - other_run)] = entry;
  }
}

const SortEntry *sort_slices(const Array *input, int dim, const Loop &slices, bool descending) {
  int64_t length = length_along(input, dim);
  int run_length = power_of_two_above(length, TILE);
  Sorting work = {input->data,
                  input->dtype,
                  descending,
                  length,
                  stride_along(input, dim),
                  run_length,
                  divide_up(length, run_length),
                  offset_calculator<1>(slices)};
  int64_t count = work.slices.count * length, bytes = count * (int64_t)sizeof(SortEntry);
  SortEntry *sorted = (SortEntry *)cuda_scratch(bytes);
  SortEntry *spare = work.runs_per_slice > 1 ? (SortEntry *)cuda_scratch(bytes) : NULL;
  int64_t slots = work.slices.count * work.runs_per_slice * run_length;
  int tile_length = power_of_two_above(greater(slots, 2 * WARP_THREADS), TILE);
  int64_t tiles = divide_up(slots, tile_length);
  launch(sort_runs, blocks_for(tiles, 1), tile_length / 2, 0, work, tiles, sorted);
  for (int64_t merged_length = run_length; merged_length < length; merged_length *= 2) {
    launch(merge_runs, blocks_for(count), BLOCK_THREADS, 0, spare, sorted, count, divisor_of(length), merged_length);
    SortEntry *merged = spare;
    spare = sorted;
    sorted = merged;
  }
  return sorted;
}

struct Arranging {
  int64_t *positions;
  int64_t stride, length, first;
  Divisor wanted;
  OffsetCalculator<SORT_OPERANDS> slices;
};

static __global__ void write_positions(IN_PLACE Arranging work, const SortEntry *sorted) {
  FOR_EACH_IN_GRID(i, work.slices.count * work.wanted.size) {
    int64_t slice = divide(i, work.wanted), place = i - slice * work.wanted.size;
    work.positions[offsets_at(work.slices, slice).of[POSITIONS] + place * work.stride] =
        sorted[slice * work.length + work.first + place].position + 1;
  }
}

void cuda_sort(const Sort *sort) {
  const Array *arrays[] = {sort->input, sort->positions};
  Loop slices = plan_slices(arrays, SORT_OPERANDS, sort->dim);
  Arranging work = {(int64_t *)sort->positions->data,
                    stride_along(sort->positions, sort->dim),
                    length_along(sort->input, sort->dim),
                    sort->first,
                    divisor_of(length_along(sort->positions, sort->dim)),
                    offset_calculator<SORT_OPERANDS>(slices)};
  const SortEntry *sorted = sort_slices(sort->input, sort->dim, slices, sort->descending);
  launch(write_positions, blocks_for(array_numel(sort->positions)), BLOCK_THREADS, 0, work, sorted);
}
