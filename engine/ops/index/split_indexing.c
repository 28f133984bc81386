#include "ops/index/split_indexing.h"

#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

enum { INPUT, DIM, INDEX, SOURCE };

static const Split UNSPLIT = {NULL, NO_DIM};

static int indexed_dim(const Call *call) { return wrap_dim(call->args[DIM].integer, ARG(INPUT)->ndim); }

// Adds what each rank has for an ordinary input, which it found by writing into zeros.
static bool give_sum_of_parts(Call *call, Split split) {
  before_split_collective();
  Tensor *input = ARG(INPUT);
  call->args[INPUT].tensor = OP(zeros_like, input, dtype_for_arithmetic(input->dtype));
  if (!ARG(SOURCE)->is_number) {
    call->args[SOURCE].tensor = OP(to, ARG(SOURCE), ARG(INPUT)->dtype);
  }
  run_on_shares(call, split);
  Tensor *added = all_reduce_shares(call->results[0].tensor, REDUCE_OP_SUM, split.partition);
  return give_result(call, OP(to, OP(add, added, input), input->dtype));
}

// ---- An index for each element ----

// An index may be smaller than its tensor, and then means the first rows, whatever the size of a share.
static bool spans_batch(const Tensor *tensor, int ndim, Split split) {
  return tensor->is_number || (tensor->ndim == ndim && (whole_size(tensor, split.dim) == split.partition->size ||
                                                        (!is_split(tensor) && (tensor->sources & FROM_OWN_ROWS))));
}

static Split leading_split(const Call *call) {
  return is_split(ARG(INDEX)) ? ARG(INDEX)->split : is_split(ARG(INPUT)) ? ARG(INPUT)->split : ARG(SOURCE)->split;
}

bool split_gather(Call *call) {
  Split split = leading_split(call);
  int ndim = ARG(INPUT)->ndim;
  bool is_lookup = split.dim == indexed_dim(call);
  if (is_lookup ? !is_split(ARG(INDEX))
                : !spans_batch(ARG(INPUT), ndim, split) || !spans_batch(ARG(INDEX), ndim, split)) {
    return false;
  }
  align_argument(call, INPUT, is_lookup ? UNSPLIT : split);
  align_argument(call, INDEX, split);
  run_on_shares(call, split);
  return mark_results(call, split);
}

bool split_scatter(Call *call) {
  Split split = leading_split(call);
  int ndim = ARG(INPUT)->ndim;
  bool is_across = split.dim == indexed_dim(call);
  bool reduces = call->op == OP_NAMED(scatter_reduce);
  bool can_combine = reduces ? is_split(ARG(INDEX)) || is_split(ARG(SOURCE))
                             : call->op == OP_NAMED(scatter_add) && !is_split(ARG(INPUT)) &&
                                   (ARG(SOURCE)->is_number || ARG(SOURCE)->dtype == ARG(INPUT)->dtype);
  if (!spans_batch(ARG(INDEX), ndim, split) || !spans_batch(ARG(SOURCE), ndim, split) ||
      (is_across ? !can_combine : !spans_batch(ARG(INPUT), ndim, split))) {
    return false;
  }
  align_argument(call, INDEX, split);
  align_argument(call, SOURCE, ARG(SOURCE)->is_number ? UNSPLIT : split);
  if (is_across && reduces) {
    // It combines the ranks' results itself.
    before_split_collective();
    align_argument(call, INPUT, UNSPLIT);
    run_on_shares(call, split);
    return true;
  }
  if (is_across) {
    return give_sum_of_parts(call, split);
  }
  align_argument(call, INPUT, split);
  run_on_shares(call, split);
  return mark_results(call, split);
}

// ---- A list of positions ----

static bool is_list(const Tensor *index) {
  return index->ndim == 1 && (index->dtype == DTYPE_INT64 || index->dtype == DTYPE_INT32);
}

// Replaces the index of a call that is along its input's split by places in this rank's share, and returns how the
// index is split. That is NULL if a rank would need another's rows, or if a position is out of range.
static Partition *localize_index(Call *call) {
  const Partition *rows = ARG(INPUT)->split.partition;
  Tensor *index = ARG(INDEX);
  if (is_split(index)) {
    before_split_collective();
  }
  const int64_t *positions = as_contiguous(as_dtype(on_device(index, DEVICE_CPU), DTYPE_INT64))->data;
  Tensor *places = new_positions(index->numel);
  PartitionBuilder owners = {.rank = rows->rank};
  int64_t own = 0, strays = 0;
  for (int64_t i = 0; i < index->numel; i++) {
    int owner = positions[i] >= 1 && positions[i] <= rows->size ? partition_owner(rows, positions[i] - 1, NULL) : -1;
    if (owner == rows->rank) {
      ((int64_t *)places->data)[own++] = partition_own_before(rows, positions[i] - 1) + 1;
    }
    strays += is_split(index) ? owner != rows->rank : owner < 0;
    partition_add_run(&owners, owner, !is_split(index));
  }
  if (is_split(index)) {
    all_reduce_counts(&strays, 1, rows);
  }
  if (strays > 0) {
    return NULL;
  }
  call->args[INDEX].tensor = OP(narrow, places, 0, 0, own);
  return is_split(index) ? index->split.partition : partition_finish(&owners, 1);
}

bool split_index_select(Call *call) {
  int dim = indexed_dim(call);
  Split input = ARG(INPUT)->split;
  if (input.partition && input.dim != dim) {
    return split_along_dims(call);
  }
  if (!is_list(ARG(INDEX)) || ARG(INPUT)->ndim == 0) {
    return false;
  }
  Partition *result = input.partition ? localize_index(call) : NULL;
  if (!result && !is_split(ARG(INDEX))) {
    return false;
  }
  if (!result) {
    result = ARG(INDEX)->split.partition;
    align_argument(call, INPUT, UNSPLIT);
  }
  run_on_shares(call, (Split){result, dim});
  return mark_results(call, call->split);
}

// The source broadcasts against the input's shape.
static void align_source(Call *call, Split split) {
  align_argument(call, SOURCE, (Split){split.partition, split.dim + ARG(SOURCE)->ndim - ARG(INPUT)->ndim});
}

// Each rank copies its rows into an ordinary input. Of several that write one position, the highest wins.
static bool give_copy_of_parts(Call *call, Split split) {
  before_split_collective();
  Tensor *input = ARG(INPUT);
  int64_t writer = split.partition->rank + 1, sizes[MAX_DIMS] = {input->shape[split.dim], 1, 1, 1, 1, 1, 1, 1};
  Tensor *none = new_zeros((Ints){sizes, input->ndim - split.dim}, DTYPE_INT64, input->device);
  run_on_shares(call, split);
  Tensor *writers = all_reduce_shares(OP(index_copy, none, 0, ARG(INDEX), writer), REDUCE_OP_MAX, split.partition);
  Tensor *own = OP(to, OP(where, OP(eq, writers, writer), call->results[0], 0), dtype_for_arithmetic(input->dtype));
  Tensor *written = OP(to, all_reduce_shares(own, REDUCE_OP_SUM, split.partition), input->dtype);
  return give_result(call, OP(where, OP(gt, writers, 0), written, input));
}

bool split_index_write(Call *call) {
  int dim = indexed_dim(call);
  const Tensor *input = ARG(INPUT), *source = ARG(SOURCE);
  if (!is_list(ARG(INDEX)) || input->ndim == 0 || source->ndim > input->ndim) {
    return false;
  }
  Split split = {source->split.partition, source->split.dim + input->ndim - source->ndim};
  split = is_split(input) ? input->split : is_split(ARG(INDEX)) ? (Split){ARG(INDEX)->split.partition, dim} : split;
  if (!is_split(input) &&
      split.partition->size != (split.dim == dim ? whole_size(ARG(INDEX), 0) : input->shape[split.dim])) {
    return false;
  }
  if (split.dim != dim) {
    align_argument(call, INPUT, split);
    align_argument(call, INDEX, UNSPLIT);
    align_source(call, split);
  } else if (is_split(input)) {
    Partition *written = localize_index(call);
    if (!written) {
      return false;
    }
    align_source(call, (Split){written, dim});
  } else {
    align_argument(call, INDEX, (Split){split.partition, 0});
    align_source(call, split);
    return call->op == OP_NAMED(index_add) ? give_sum_of_parts(call, split) : give_copy_of_parts(call, split);
  }
  run_on_shares(call, split);
  return mark_results(call, split);
}

// ---- Masks ----

enum { MASK = INDEX };

// The partition of the positions at which a flat mask is true, given this rank's share of it.
static Partition *partition_of_selected(const Partition *partition, Tensor *flat_mask) {
  int64_t run_count = partition->repeats * partition->run_count;
  int64_t *counts = pool_allocate((size_t)run_count, sizeof *counts);
  const uint8_t *flag = as_contiguous(on_device(flat_mask, DEVICE_CPU))->data;
  for (int64_t i = 0; i < run_count; i++) {
    const PartitionRun *run = &partition->runs[i % partition->run_count];
    for (int64_t left = run->rank == partition->rank ? run->length : 0; left > 0; left--) {
      counts[i] += *flag++ != 0;
    }
  }
  all_reduce_counts(counts, run_count, partition);
  PartitionBuilder builder = {.rank = partition->rank};
  for (int64_t i = 0; i < run_count; i++) {
    partition_add_run(&builder, partition->runs[i % partition->run_count].rank, counts[i]);
  }
  return partition_finish(&builder, 1);
}

// Aligns the input and the mask along the masked dimension.
static Split align_with_mask(Call *call) {
  Split split = {(is_split(ARG(INPUT)) ? ARG(INPUT) : ARG(MASK))->split.partition, indexed_dim(call)};
  align_argument(call, INPUT, split);
  align_argument(call, MASK, (Split){split.partition, 0});
  return split;
}

bool split_masked_select(Call *call) {
  if (is_split(ARG(INPUT)) && ARG(INPUT)->split.dim != indexed_dim(call)) {
    return split_along_dims(call);
  }
  before_split_collective();
  Split split = align_with_mask(call);
  Partition *selected = partition_of_selected(split.partition, ARG(MASK));
  run_on_shares(call, split);
  return mark_results(call, (Split){selected, split.dim});
}

bool split_masked_scatter(Call *call) {
  const Tensor *input = ARG(INPUT), *source = ARG(SOURCE);
  Split split = input->split;
  if (source->ndim > input->ndim || !(is_split(input) || is_split(ARG(MASK)))) {
    return false;
  }
  if (is_split(input) && split.dim != indexed_dim(call)) {
    align_argument(call, MASK, UNSPLIT);
    align_source(call, split);
  } else {
    split = align_with_mask(call);
    int dim = split.dim + source->ndim - input->ndim;
    if (is_split(source) || (dim >= 0 && source->shape[dim] != 1)) {
      align_source(call, (Split){partition_of_selected(split.partition, ARG(MASK)), split.dim});
    }
  }
  run_on_shares(call, split);
  mark_results(call, split);
  // An ordinary input stays so: each rank has written its rows, and now gets the others'.
  return is_split(input) || give_result(call, whole_of(call->results[0].tensor));
}

bool split_true_positions(Call *call) {
  before_split_collective();
  const Partition *partition = ARG(0)->split.partition;
  Partition *selected = partition_of_selected(partition, ARG(0));
  Tensor *positions = on_device(OP(_true_positions, ARG(0)), DEVICE_CPU);
  for (int64_t i = 0, *place = positions->data; i < positions->numel; i++) {
    place[i] = partition_position(partition, place[i] - 1) + 1;
  }
  return give_result(call, mark_split(on_device(positions, call->device), (Split){selected, 0}));
}
