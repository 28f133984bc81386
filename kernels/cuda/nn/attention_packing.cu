// Copies between attention's heads and padded matrices, for several arrays in one launch.
#include "kernels/cuda/nn/attention_blocks.h"
#include "kernels/cuda/nn/attention_problem.cuh"
#include "kernels/cuda/offsets.cuh"

// A thread moves one run of ATTENTION_ROW_UNIT features.
struct Copy {
  Heads heads, matrices;
  Divisor groups, sharing; // Groups of heads in each sample.
  Divisor rows, runs;      // That are written, in each matrix and in each row.
  int64_t count;
};

struct Copies {
  Copy at[MOST_PACKED_ARRAYS];
};

// A run, of which the first `count` features exist.
struct Run {
  char *data;
  int count;
};

DEVICE Run run_at(const Heads &heads, Place place, int64_t feature) {
  return {heads.row(place.batch, place.head, place.first) + feature * heads.element_bytes,
          place.first < heads.length ? (int)lesser(heads.width - feature, ATTENTION_ROW_UNIT) : 0};
}

DEVICE void copy_run(const Heads &target, Run to, const Heads &source, Run from) {
  typedef Pack<unsigned char> Bytes;
  if (target.dtype == source.dtype && to.count == ATTENTION_ROW_UNIT && from.count == ATTENTION_ROW_UNIT &&
      is_aligned(to.data) && is_aligned(from.data)) {
#pragma unroll 1
    for (int i = 0; i < ATTENTION_ROW_UNIT * source.element_bytes / VECTOR_BYTES; i++) {
      ((Bytes *)to.data)[i] = ((const Bytes *)from.data)[i];
    }
    return;
  }
  float values[ATTENTION_ROW_UNIT];
  UNROLLED(e, ATTENTION_ROW_UNIT) { values[e] = e < from.count ? feature_of(source, from.data, e) : 0; }
  UNROLLED(e, ATTENTION_ROW_UNIT) {
    if (e < to.count) {
      set_feature(target, to.data, e, values[e]);
    }
  }
}

static __global__ void copy_heads(IN_PLACE Copies copies, bool packs) {
  const Copy &copy = copies.at[blockIdx.y];
  FOR_EACH_IN_GRID(i, copy.count) {
    int64_t line = divide(i, copy.runs), feature = (i - line * copy.runs.size) * ATTENTION_ROW_UNIT;
    int64_t matrix = divide(line, copy.rows), row = line - matrix * copy.rows.size;
    int64_t sample = divide(matrix, copy.groups), group = matrix - sample * copy.groups.size;
    int64_t position = divide(row, copy.sharing);
    Place head = {sample, group * copy.sharing.size + (row - position * copy.sharing.size), position};
    Run in_heads = run_at(copy.heads, head, feature), in_matrix = run_at(copy.matrices, {matrix, 0, row}, feature);
    if (packs) {
      copy_run(copy.matrices, in_matrix, copy.heads, in_heads);
    } else {
      copy_run(copy.heads, in_heads, copy.matrices, in_matrix);
    }
  }
}

static void launch_copies(const PackedHeads *arrays, int count, bool packs) {
  Copies copies = {};
  int64_t most = 0;
  for (int i = 0; i < count; i++) {
    const Array *heads = arrays[i].heads, &matrices = arrays[i].matrices;
    const int64_t *shape = matrices.shape, sharing = arrays[i].sharing;
    Array as_heads = {
        matrices.data, matrices.dtype, 4, {shape[0], 1, shape[1], shape[2]}, {shape[1] * shape[2], 0, shape[2], 1}};
    int64_t rows = packs ? shape[1] : heads->shape[2] * sharing, runs = shape[2] / ATTENTION_ROW_UNIT;
    copies.at[i] = {heads_of(heads),       heads_of(&as_heads), divisor_of(heads->shape[1] / sharing),
                    divisor_of(sharing),   divisor_of(rows),    divisor_of(runs),
                    shape[0] * rows * runs};
    most = greater(most, copies.at[i].count);
  }
  launch(copy_heads, dim3(blocks_for(most), (unsigned)count), BLOCK_THREADS, 0, copies, packs);
}

void cuda_pack_heads(const PackedHeads *arrays, int count) { launch_copies(arrays, count, true); }
void cuda_unpack_heads(const PackedHeads *arrays, int count) { launch_copies(arrays, count, false); }
