#include "ops/shape/split_reshape.h"

#include "dispatch/placement/rules.h"

static int64_t inner_size(Ints shape, int dim) { return reduced_count(shape, ~0U << (dim + 1)); }

// Whether an element's rank depends on its position in this new dimension alone.
static bool carries_split(const Partition *partition, int64_t old_inner, int64_t size, int64_t inner) {
  bool carries = size * inner % (partition->period * old_inner) == 0;
  for (int64_t i = 0; carries && i < partition->run_count; i++) {
    carries = partition->runs[i].length * old_inner % inner == 0;
  }
  return carries;
}

// Where one rank holds everything, as in a batch of one, several dimensions would do. The one that is most like the
// old keeps later operators from gathering: it has whole samples inside it, and as few batches as can be.
static int new_split_dim(const Tensor *input, Ints shape) {
  int64_t old_inner = inner_size(shape_of(input), input->split.dim), fewest = INT64_MAX;
  int best = NO_DIM;
  for (int d = 0; d < shape.count; d++) {
    int64_t inner = inner_size(shape, d), span = shape.at[d] * inner;
    if (carries_split(input->split.partition, old_inner, shape.at[d], inner) &&
        (best == NO_DIM || (inner >= old_inner && (span < fewest || (span == fewest && d == input->split.dim))))) {
      best = d;
      fewest = span;
    }
  }
  return best;
}

Split split_after_reshape(const Tensor *input, Ints shape) {
  Partition *partition = input->split.partition;
  if (shape_numel(shape) == 0) {
    int64_t kept = input->split.dim < shape.count ? shape.at[input->split.dim] : -1;
    for (int d = 0; kept != partition->size && partition->size == 0 && d < shape.count; d++) {
      if (shape.at[d] == 0) {
        return (Split){partition, d};
      }
    }
    return kept == partition->size ? input->split : (Split){0};
  }
  int dim = new_split_dim(input, shape);
  if (dim == NO_DIM) {
    return (Split){0};
  }
  int64_t old_inner = inner_size(shape_of(input), input->split.dim), inner = inner_size(shape, dim);
  bool is_same = old_inner == inner && shape.at[dim] == partition->size;
  return (Split){is_same ? partition : partition_scaled(partition, old_inner, inner, shape.at[dim]), dim};
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) { return b ? greatest_common_divisor(b, a % b) : a; }

Tensor *redistributed_reshape(Tensor *input, Ints shape) {
  int64_t numel = shape_numel(shape), sizes[MAX_DIMS];
  if (numel <= 1) {
    return NULL;
  }
  int dim = 0;
  while (shape.at[dim] == 1) {
    dim++;
  }
  // Elements move in rows, which are as long as both splits allow.
  int64_t old_inner = inner_size(shape_of(input), input->split.dim), inner = inner_size(shape, dim);
  int64_t width = greatest_common_divisor(old_inner, inner);
  Partition *even = even_partition(shape.at[dim]);
  Split before = {partition_scaled(input->split.partition, old_inner, width, numel / width), 0};
  Tensor *rows = mark_split(OP(_reshape_copy, input, INTS(input->numel / width, width)), before);
  rows = redistribute(rows, partition_scaled(even, inner, width, numel / width));
  return mark_split(OP(reshape, rows, resized_shape(shape, dim, even->share, sizes)), (Split){even, dim});
}
