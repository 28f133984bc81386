#include "dispatch/placement/shares.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "comm/collective.h"
#include "comm/job.h"
#include "core/profile.h"
#include "dispatch/kernel_calls.h"

Partition *even_partition(int64_t size) {
  static Partition *latest; // Most batches have one size, and equal pointers compare at once.
  REQUIRE(!job_is_solo(), "inside dist.solo, a tensor cannot be split over the other ranks");
  if (!latest || latest->size != size) {
    ASSIGN(latest, partition_even(size, job_world()->rank, job_world()->size));
  }
  return pool_adopt(retain(latest));
}

// ---- Collectives ----

void before_split_collective(void) {
  REQUIRE(!job_is_solo(), "inside dist.solo it needs the other ranks' rows of a split tensor; for this rank's rows "
                          "use data.share(x), and for all of them call dist.cat(x) on every rank beforehand");
  if (modes.stops_for_site && !current_call_site()) {
    fail_with(DDP_PAUSED, "it is a collective");
  }
}

void after_split_collective(const Partition *partition) {
  const Group *world = job_world();
  for (int64_t i = 0; world->active_count < world->size && i < partition->run_count; i++) {
    REQUIRE(world->is_active[partition->runs[i].rank],
            "rank %d holds rows of this split tensor, but it is out of data and has joined; all ranks must take every "
            "global batch, so for uneven data give the loader a batch_size",
            partition->runs[i].rank);
  }
}

Tensor *all_reduce_shares(Tensor *partial, ReduceOp op, const Partition *partition) {
  before_split_collective();
  Tensor *total = OP(_reduce_collective, partial, job_world()->id, modes.subject, op, modes.grad_enabled);
  after_split_collective(partition);
  return total;
}

void all_reduce_counts(int64_t *counts, int64_t count, const Partition *partition) {
  before_split_collective();
  Request call = collective_on_host(job_world(), modes.subject, counts, count, DTYPE_INT64, REDUCE_OP_SUM);
  collective_run(job_world(), &call);
  after_split_collective(partition);
}

// Without `lengths`, a first call tells them.
static Tensor *gathered_along(Tensor *part, int dim, Value lengths, const Partition *partition) {
  Tensor *all = OP(_gather_collective, dim ? OP(transpose, part, 0, dim) : part, job_world()->id, modes.subject,
                   modes.grad_enabled, NO, lengths);
  after_split_collective(partition);
  return dim ? OP(transpose, all, 0, dim) : all;
}

Tensor *joined_by_rank(Tensor *part, int dim, const Partition *partition) {
  return gathered_along(part, dim, NIL, partition);
}

// ---- Cutting and gathering ----

Tensor *cut_share(Tensor *whole, Split split) {
  const Partition *partition = split.partition;
  const PartitionRun *run = partition_only_run(partition);
  if (partition->share == 0 || (run && partition->repeats == 1)) {
    return mark_split(OP(narrow, whole, split.dim, run ? run->start : 0, partition->share), split);
  }
  Tensor *positions = new_positions(partition->share);
  for (int64_t place = 0; place < partition->share; place++) {
    ((int64_t *)positions->data)[place] = partition_position(partition, place) + 1;
  }
  return mark_split(OP(index_select, whole, split.dim, positions), split);
}

// Turns each rank's count into the sum of those before it.
static void counts_to_starts(int64_t *counts, int ranks) {
  for (int64_t rank = 0, start = 0; rank < ranks; rank++) {
    int64_t count = counts[rank];
    counts[rank] = start;
    start += count;
  }
}

static bool is_in_rank_order(const Partition *partition) {
  for (int64_t i = 1; i < partition->run_count; i++) {
    if (partition->runs[i].rank < partition->runs[i - 1].rank) {
      return false;
    }
  }
  return partition->repeats == 1 || partition->run_count == 1;
}

// The size of each rank's share, in the pool.
static int64_t *share_sizes(const Partition *partition) {
  int64_t *sizes = pool_allocate((size_t)job_world()->size, sizeof *sizes);
  for (int64_t i = 0; i < partition->run_count; i++) {
    sizes[partition->runs[i].rank] += partition->runs[i].length * partition->repeats;
  }
  return sizes;
}

// Where each position lies among the shares, once they are joined by rank.
static Tensor *places_by_rank(const Partition *partition) {
  int64_t *next = share_sizes(partition);
  counts_to_starts(next, job_world()->size);
  Tensor *places = new_positions(partition->size);
  for (int64_t position = 0, end = 0; position < partition->size;) {
    for (int owner = partition_owner(partition, position, &end); position < end; position++) {
      ((int64_t *)places->data)[position] = ++next[owner];
    }
  }
  return places;
}

Tensor *whole_of(Tensor *tensor) {
  if (!is_split(tensor)) {
    return tensor;
  }
  Split split = tensor->split;
  SplitMode placement = modes.placement;
  modes.placement = IN_SPLIT_RULE;
  before_split_collective();
  Ints lengths = {share_sizes(split.partition), job_world()->size};
  Tensor *whole = gathered_along(tensor, split.dim, VALUE(lengths), split.partition);
  if (!is_in_rank_order(split.partition)) {
    whole = OP(index_select, whole, split.dim, places_by_rank(split.partition));
  }
  whole = OP(contiguous, whole);
  whole->sources = FROM_WHOLE_BATCH;
  modes.placement = placement;
  return whole;
}

static int64_t gathers;

int64_t gathers_so_far(void) { return gathers; }

Tensor *gather_operand(Tensor *tensor) {
  if (!is_split(tensor)) {
    return tensor;
  }
  size_t mark = pool_mark();
  if (profile_is_on()) {
    Tensor whole = whole_description(tensor);
    const char *detail = pool_format("%s for %s", ints_text(shape_of(&whole)), modes.subject);
    profile_enter((ProfileLabel){DDP_PROFILE_OPERATOR, "gather of a split tensor", current_call_site(), profile_layer(),
                                 detail, NULL},
                  false);
  }
  Tensor *whole = retain(whole_of(tensor));
  gathers++;
  pool_drain(mark);
  return pool_adopt(whole);
}

// ---- Redistributing ----

// A stretch of positions that has one owner before a move, and one after.
typedef struct Stretch {
  int64_t start, end;
  int from, to;
} Stretch;

static bool next_stretch(Stretch *stretch, const Partition *source, const Partition *target) {
  stretch->start = stretch->end;
  if (stretch->start == source->size) {
    return false;
  }
  int64_t target_end = 0;
  stretch->from = partition_owner(source, stretch->start, &stretch->end);
  stretch->to = partition_owner(target, stretch->start, &target_end);
  stretch->end = target_end < stretch->end ? target_end : stretch->end;
  return true;
}

Tensor *redistribute(Tensor *tensor, Partition *target) {
  const Partition *source = tensor->split.partition;
  if (partition_equal(source, target)) {
    return tensor;
  }
  before_split_collective();
  int rank = source->rank, ranks = job_world()->size, dim = tensor->split.dim;
  int64_t *sent = pool_allocate(4 * (size_t)ranks, sizeof *sent), *received = sent + ranks;
  int64_t *next_sent = received + ranks, *next_received = next_sent + ranks;
  uint64_t identity = 0;
  for (Stretch stretch = {0}; next_stretch(&stretch, source, target);) {
    sent[stretch.to] += stretch.from == rank ? stretch.end - stretch.start : 0;
    received[stretch.from] += stretch.to == rank ? stretch.end - stretch.start : 0;
    identity = XXH3_64bits_withSeed(&stretch, sizeof stretch, identity);
  }
  memcpy(next_sent, sent, 2 * (size_t)ranks * sizeof *sent);
  counts_to_starts(next_sent, ranks);
  counts_to_starts(next_received, ranks);
  // The old share is sorted by where its positions go, and the new one is picked from what comes, sorted by sender.
  Tensor *sorted = new_positions(source->share), *picked = new_positions(target->share);
  int64_t *sorting = sorted->data, *picking = picked->data, own = 0;
  for (Stretch stretch = {0}; next_stretch(&stretch, source, target);) {
    for (int64_t position = stretch.start; stretch.from == rank && position < stretch.end; position++) {
      sorting[next_sent[stretch.to]++] = ++own;
    }
    for (int64_t position = stretch.start; stretch.to == rank && position < stretch.end; position++) {
      *picking++ = ++next_received[stretch.from];
    }
  }
  Tensor *rows = OP(index_select, dim ? OP(transpose, tensor, 0, dim) : tensor, 0, sorted);
  rows = OP(_all_to_all_collective, rows, job_world()->id, modes.subject, modes.grad_enabled, NO, ((Ints){sent, ranks}),
            ((Ints){received, ranks}), (int64_t)(identity >> 1));
  return mark_split(OP(index_select, dim ? OP(transpose, rows, 0, dim) : rows, dim, picked), (Split){target, dim});
}

Tensor *aligned_operand(Tensor *operand, Split split) {
  const Partition *partition = split.partition;
  if (split.dim < 0) {
    return gather_operand(operand);
  }
  int64_t size = whole_size(operand, split.dim);
  bool is_own = is_own_share(operand, split);
  if (size == partition->size && !is_own) {
    return is_split(operand) && operand->split.dim == split.dim ? redistribute(operand, split.partition)
                                                                : cut_share(gather_operand(operand), split);
  }
  if (size == 1 && !is_own) {
    return gather_operand(operand);
  }
  if (size != partition->share || is_split(operand)) {
    Tensor whole = whole_description(operand);
    fail("a tensor of shape %s does not fit the batch: its dimension %d must have size %" PRId64
         ", or this rank's share of that, which is %" PRId64,
         ints_text(shape_of(&whole)), split.dim + 1, partition->size, partition->share);
  }
  graph_mark_own(operand, (GraphAge){0});
  return operand;
}

// ---- Copies that stand for views ----

Tensor *as_view_of(Tensor *copy, const Tensor *original) {
  Storage *storage = copy->storage;
  storage->read_only = "it is a view of a split tensor whose rows have moved between ranks, so the change would not "
                       "reach the original; change a clone, or assign to the original, as in x[{ { 1, 2 } }] = value";
  storage_link(storage, original->storage);
  return copy;
}

static Tensor *with_gradient_forward(Call *call) { return tensor_alias(ARG(0)); }
static void with_gradient_backward(const Backward *back) { GIVE(back, 1, back->grad); }

OPERATOR(_with_gradient_of, INTERNAL, "Tensor value, Tensor surrogate",
         "The value, with the gradient that the surrogate has.", .forward = with_gradient_forward,
         .backward = with_gradient_backward);
