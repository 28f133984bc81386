// Reading at indices, and finding those that are out of range.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/primitives.h"
#include "kernels/cuda/warps.cuh"

enum { OUTPUT, INPUT, INDICES, GATHER_OPERANDS };

// All offsets but those of the indices count Units.
template <typename Unit>
static __global__ void gather_units(IN_PLACE OffsetCalculator<GATHER_OPERANDS> positions, Unit *output,
                                    const Unit *input, const int64_t *indices, int64_t step, int64_t limit) {
  FOR_EACH_IN_GRID(position, positions.count) {
    Offsets<GATHER_OPERANDS> at = offsets_at(positions, position);
    int64_t index = indices[at.of[INDICES]];
    Unit value = {};
    if (index_is_within(index, limit)) {
      value = input[at.of[INPUT] + (index - 1) * step];
    }
    output[at.of[OUTPUT]] = value;
  }
}

template <typename Unit>
static void launch_gather(const Loop &loop, const Array *output, const Array *input, const Array *indices, int64_t step,
                          int64_t limit) {
  launch(gather_units<Unit>, blocks_for(loop_count(&loop, 0)), BLOCK_THREADS, 0,
         offset_calculator<GATHER_OPERANDS>(loop), (Unit *)output->data, (const Unit *)input->data,
         (const int64_t *)indices->data, step, limit);
}

// Recounts a loop that moves whole rows in packs of `count` elements, if they all are aligned.
static bool pack_rows(Loop *loop, int64_t count) {
  LoopDim *row = &loop->dims[0];
  bool fits =
      row->stride[OUTPUT] == 1 && row->stride[INPUT] == 1 && row->stride[INDICES] == 0 && row->size % count == 0;
  for (int d = 1; d < loop->ndim; d++) {
    fits = fits && loop->dims[d].stride[OUTPUT] % count == 0 && loop->dims[d].stride[INPUT] % count == 0;
  }
  if (fits) {
    row->size /= count;
    for (int d = 1; d < loop->ndim; d++) {
      loop->dims[d].stride[OUTPUT] /= count;
      loop->dims[d].stride[INPUT] /= count;
    }
  }
  return fits;
}

void cuda_gather(const Array *output, const Array *input, const Array *indices, int dim) {
  int64_t input_strides[MAX_DIMS];
  for (int d = 0; d < output->ndim; d++) {
    input_strides[d] = d == dim ? 0 : input->stride[d];
  }
  const int64_t *strides[] = {output->stride, input_strides, indices->stride};
  Loop loop;
  loop_plan(&loop, output->ndim, output->shape, GATHER_OPERANDS, strides, LOOP_MEMORY_ORDER);
  int64_t step = stride_along(input, dim), limit = length_along(input, dim);
  int64_t bytes = dtype_size(output->dtype), per_pack = VECTOR_BYTES / bytes;
  if (is_aligned(output->data) && is_aligned(input->data) && step % per_pack == 0 && pack_rows(&loop, per_pack)) {
    launch_gather<Pack<uint32_t>>(loop, output, input, indices, step / per_pack, limit);
    return;
  }
  (bytes == 1   ? launch_gather<uint8_t>
   : bytes == 2 ? launch_gather<uint16_t>
   : bytes == 4 ? launch_gather<uint32_t>
                : launch_gather<uint64_t>)(loop, output, input, indices, step, limit);
}

enum { STORED, ROW_MAJOR, CHECK_OPERANDS };
enum { CHECKS_PER_BLOCK = 64 * BLOCK_THREADS };

struct Checking {
  const int64_t *indices;
  IndexRange range;
  const void *origin;
  IndexFault *fault;
  OffsetCalculator<CHECK_OPERANDS> positions;
};

DEVICE int64_t block_min(int64_t value) { return -block_max(-value); }

// `first` is a position of the loop, or its count if all is well. An earlier fault stays.
DEVICE void report(const Checking &work, int64_t first) {
  if (threadIdx.x == 0 && first < work.positions.count && !work.fault->is_set) {
    Offsets<CHECK_OPERANDS> at = offsets_at(work.positions, first);
    *work.fault = {1, at.of[ROW_MAJOR], work.indices[at.of[STORED]], work.range.limit, work.origin};
  }
}

static __global__ void find_bad_index(IN_PLACE Checking work, int64_t *first_of_block) {
  int64_t first = work.positions.count;
  FOR_EACH_IN_GRID(position, work.positions.count) {
    int64_t index = work.indices[offsets_at(work.positions, position).of[STORED]];
    bool is_good = index_is_within(index, work.range.limit) || (work.range.has_ignored && index == work.range.ignored);
    first = is_good ? first : lesser(first, position);
  }
  first = block_min(first);
  if (!first_of_block) {
    report(work, first);
  } else if (threadIdx.x == 0) {
    first_of_block[blockIdx.x] = first;
  }
}

static __global__ void report_first_of_blocks(IN_PLACE Checking work, const int64_t *first_of_block, int64_t blocks) {
  int64_t first = work.positions.count;
  FOR_EACH_IN_GRID(block, blocks) { first = lesser(first, first_of_block[block]); }
  report(work, block_min(first));
}

void cuda_find_bad_index(const Array *indices, IndexRange range, const void *origin, IndexFault *fault) {
  int64_t distinct_shape[MAX_DIMS], row_major[MAX_DIMS], count = 1;
  for (int d = indices->ndim - 1; d >= 0; d--) {
    distinct_shape[d] = indices->stride[d] == 0 ? 1 : indices->shape[d];
    row_major[d] = count;
    count *= indices->shape[d];
  }
  const int64_t *strides[] = {indices->stride, row_major};
  Loop loop;
  loop_plan(&loop, indices->ndim, distinct_shape, CHECK_OPERANDS, strides, LOOP_ROW_MAJOR);
  Checking work = {(const int64_t *)indices->data, range, origin, fault, offset_calculator<CHECK_OPERANDS>(loop)};
  unsigned blocks = blocks_for(work.positions.count, CHECKS_PER_BLOCK);
  int64_t *first_of_block = blocks > 1 ? (int64_t *)cuda_scratch(blocks * (int64_t)sizeof(int64_t)) : NULL;
  launch(find_bad_index, blocks, BLOCK_THREADS, 0, work, first_of_block);
  if (first_of_block) {
    launch(report_first_of_blocks, 1, BLOCK_THREADS, 0, work, first_of_block, blocks);
  }
}
