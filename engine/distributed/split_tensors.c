// The operators that make split tensors, and that take them apart. In a world of one nothing is split.
#include <inttypes.h>

#include "comm/collective.h"
#include "comm/job.h"
#include "core/latest_batch.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

static int checked_dim(const Tensor *input, Value dim) {
  REQUIRE(input->ndim > 0, "input is a scalar, and has no dimension to split");
  tensor_refuse_sparse(input);
  return wrap_dim(dim.integer, input->ndim);
}

static Tensor *split_composite(Call *call) {
  modes.subject = "dist.split";
  int dim = checked_dim(ARG(0), call->args[1]);
  if (job_world()->size == 1) {
    return OP(clone, ARG(0));
  }
  modes.placement = IN_SPLIT_RULE;
  Split split = {even_partition(whole_size(ARG(0), dim)), dim};
  return mark_split(OP(clone, aligned_operand(ARG(0), split)), split);
}

OPERATOR(_dist_split, INTERNAL, "Tensor input, Dim dim", "An evenly split copy of a tensor that every rank holds.",
         .composite = split_composite, .split = split_ignores);

static Tensor *link_argument_command(Call *call) {
  storage_link(ARG(0)->storage, ARG(1)->storage);
  ARG(0)->storage->linked->has_split_argument = true;
  return NULL;
}

COMMAND(link_split_argument, "Tensor copy, Tensor original",
        "From now on, a change in place to one of the two makes the next use of the other an error.",
        link_argument_command);

enum { SHARE, DIM, SIZE, SINCE, SOURCES, LIKE };

static Partition *partition_of_shares(const Tensor *share, int dim, int *ranks_with_history) {
  Group *world = job_world();
  before_split_collective();
  Request request = collective_without_data(world, modes.subject);
  request.signature = signature_of(modes.subject, share);
  request.signature.shape[dim] = -1;
  request.share = 2 * share->shape[dim] + (share->requires_grad && modes.grad_enabled);
  request.shares = pool_allocate((size_t)world->size, sizeof(int64_t));
  collective_run(world, &request);
  PartitionBuilder builder = {.rank = world->rank};
  for (int rank = 0; rank < world->size; rank++) {
    partition_add_run(&builder, rank, request.shares[rank] / 2);
    *ranks_with_history += (int)(request.shares[rank] % 2);
  }
  return partition_finish(&builder, 1);
}

// Whether each rank has as many positions in both.
static bool has_same_shares(const Partition *first, const Partition *second) {
  int64_t *excess = pool_allocate((size_t)job_world()->size, sizeof *excess);
  for (int64_t i = 0; i < first->run_count; i++) {
    excess[first->runs[i].rank] += first->runs[i].length * first->repeats;
  }
  for (int64_t i = 0; i < second->run_count; i++) {
    excess[second->runs[i].rank] -= second->runs[i].length * second->repeats;
  }
  for (int rank = 0; rank < job_world()->size; rank++) {
    if (excess[rank] != 0) {
      return false;
    }
  }
  return true;
}

// A loop over no samples gives a share without a history. Backward must go the same way on all ranks, though, so all
// add a zero that depends on what the shares were computed from.
static Tensor *with_common_history(Tensor *share, Tensors sources) {
  Tensor *zero = new_zeros((Ints){NULL, 0}, share->dtype, share->device);
  zero->requires_grad = zero->has_own_gradient = true;
  for (int i = 0; i < sources.count; i++) {
    Tensor *nothing = OP(sum, OP(narrow, sources.at[i], 0, 0, 0));
    zero = OP(add, zero, OP(to, on_device(nothing, share->device), share->dtype));
  }
  Tensor *result = OP(add, share, zero);
  result->node->syncs_world = true;
  return result;
}

static Tensor *from_share_composite(Call *call) {
  modes.subject = "dist.from_share";
  Tensor *share = ARG(SHARE);
  REQUIRE(!is_split(share), "input is split already; data.share(x) gives this rank's rows");
  int dim = checked_dim(share, call->args[DIM]);
  if (job_world()->size == 1) {
    return share;
  }
  modes.placement = IN_SPLIT_RULE;
  Value size = call->args[SIZE], since = call->args[SINCE];
  int ranks_with_history = 0;
  Partition *partition =
      is_given(size) ? even_partition(size.integer) : partition_of_shares(share, dim, &ranks_with_history);
  REQUIRE(partition->share == share->shape[dim], "this rank's share of %" PRId64 " rows is %" PRId64 ", not %" PRId64,
          partition->size, partition->share, share->shape[dim]);
  if (is_given(call->args[LIKE]) && has_same_shares(partition, ARG(LIKE)->split.partition)) {
    partition = ARG(LIKE)->split.partition;
  }
  graph_mark_own(share, since.count == 2 ? (GraphAge){since.integers[0], since.integers[1]} : (GraphAge){0});
  if (modes.grad_enabled && ranks_with_history > 0 && ranks_with_history < job_world()->active_count) {
    share = with_common_history(share, tensors_in(&call->args[SOURCES]));
  }
  return mark_split(OP(_alias, share), (Split){partition, dim});
}

OPERATOR(_from_share, INTERNAL, "Tensor input, Dim dim, Int? size, Ints? since, Tensors? sources, Tensor? like",
         "A split tensor on the memory of each rank's rows. Given the whole size, they are even shares of it, and "
         "nothing is sent. `since` is a result of graph_age: what is older than that is not the rank's own. "
         "`sources` are the split tensors that the rows were computed from. With as many rows on each rank as `like` "
         "has, they take its positions.",
         .composite = from_share_composite, .split = split_ignores);

static Tensor *share_composite(Call *call) {
  modes.subject = "share";
  Tensor *share = NULL;
  if (is_split(ARG(0))) {
    modes.placement = IN_SPLIT_RULE;
    share = OP(_alias, ARG(0));
  } else {
    REQUIRE(ARG(0)->ndim > 0, "batch is a scalar, and has no rows to share out");
    const Group *world = job_world();
    int64_t least = ARG(0)->shape[0] / world->size, larger = ARG(0)->shape[0] % world->size;
    int64_t start = world->rank * least + (world->rank < larger ? world->rank : larger);
    share = OP(narrow, ARG(0), 0, start, least + (world->rank < larger));
    if (share->node) {
      share->node->cuts_share = ARG(0)->sources != FROM_OWN_ROWS;
    }
  }
  share->sources = is_split(ARG(0)) || job_world()->size > 1 ? FROM_OWN_ROWS : 0;
  return share;
}

OPERATOR(_share, INTERNAL, "Tensor batch", "This rank's rows, as an ordinary view.", .composite = share_composite,
         .split = split_ignores);

static Tensor *align_composite(Call *call) {
  modes.subject = "dist.per_rank";
  modes.placement = IN_SPLIT_RULE;
  Partition *target = ARG(1)->split.partition;
  Tensor *aligned = ARG(0)->split.partition->size == target->size ? redistribute(ARG(0), target) : ARG(0);
  return aligned == ARG(0) ? aligned : as_view_of(aligned, ARG(0));
}

OPERATOR(_align_split, INTERNAL, "Tensor input, Tensor like",
         "A split tensor with its rows on the same ranks as another's, if it has as many.",
         .composite = align_composite, .split = split_ignores);

static Tensor *whole_composite(Call *call) {
  modes.subject = intern(call->args[1].text);
  return whole_of(ARG(0));
}

OPERATOR(_whole, INTERNAL, "Tensor input, Text name = gather",
         "The whole of a split tensor on every rank, for the call that has this name. Any other tensor itself.",
         .flags = OP_SPARSE, .composite = whole_composite, .split = split_ignores);

static Tensor *graph_age_command(Call *call) {
  int64_t *age = pool_allocate(2, sizeof *age);
  age[0] = (int64_t)graph_age().node;
  age[1] = (int64_t)graph_age().tensor;
  add_result(call, VALUE(((Ints){age, 2})));
  return NULL;
}

COMMAND(graph_age, "", "What tells later nodes and tensors from those that exist.", graph_age_command);

static Tensor *mark_own_command(Call *call) {
  ARG(0)->sources = job_world()->size > 1 ? FROM_OWN_ROWS : 0;
  return NULL;
}

COMMAND(mark_own_rows, "Tensor input", "Notes that a tensor holds rows of this rank's own.", mark_own_command);
