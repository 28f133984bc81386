#include "distributed/sharding/gradients.h"

#include "comm/background.h"
#include "comm/collective.h"
#include "comm/job.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/linked_copies.h"
#include "distributed/negotiation.h"
#include "distributed/sharding/gather.h"
#include "distributed/sharding/gather_cache.h"
#include "distributed/sharding/transfers.h"

// ---- Settling the order ----

enum { IS_REACHED = 1, IS_UNREACHED = 2, HOLDS_WHOLE = 4 };

static uint8_t own_flags(const Replica *replica) {
  if (!replica_scatters(replica) || replica->is_sent || replica_is_paused(replica)) {
    return IS_UNREACHED;
  }
  bool holds_whole = replica_holds_unreduced(replica) && !is_shard(replica->tensor->grad);
  return (replica->is_reached ? IS_REACHED : IS_UNREACHED) | (holds_whole ? HOLDS_WHOLE : 0);
}

// Of the edges to parameters that would be scattered early, and the collectives between them.
static uint64_t order_hash(const Replicas *replicas, const BackwardPlan *plan) {
  uint64_t hash = 0;
  for (int i = 0; plan && i < plan->node_count; i++) {
    const Node *node = plan->nodes[i];
    hash = node->is_collective ? hash_mix(hash, 0) : hash;
    for (const Edge *edge = node->edges; edge < node->edges + node->edge_count; edge++) {
      const Replica *replica = edge->leaf ? parameter_replica(edge->leaf) : NULL;
      hash = replica && replica->list == replicas && replica->scatters_early ? hash_mix(hash, replica->serial) : hash;
    }
  }
  return hash;
}

static bool any_scatters(const Replicas *replicas) {
  for (int i = 0; i < replicas->count; i++) {
    if (replica_scatters(replicas->at[i])) {
      return true;
    }
  }
  return false;
}

void scattering_begin(Replicas *replicas, const BackwardPlan *plan) {
  if (!any_scatters(replicas)) {
    return;
  }
  uint8_t *flags = pool_allocate((size_t)replicas->count + 1, 1);
  for (int i = 0; i < replicas->count; i++) {
    flags[i] = own_flags(replicas->at[i]);
    replicas->at[i]->scatters_early = replicas->at[i]->scatters_late = false;
  }
  all_reduce_bits(replicas->group, "backward", flags, (size_t)replicas->count);
  for (int i = 0; i < replicas->count; i++) {
    replicas->at[i]->scatters_early = !(flags[i] & IS_UNREACHED);
  }
  EqualityCheck order = equality_check_of(order_hash(replicas, plan));
  all_reduce_bits(replicas->group, "backward", &order, sizeof order);
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    replica->scatters_early &= !equality_check_failed(order);
    replica->scatters_late = !replica->scatters_early && (flags[i] & (IS_REACHED | HOLDS_WHOLE));
  }
}

// ---- Sending ----

static int64_t open_ticket; // Of the one reduce-scatter in the background, or 0.

static void wait_for_open(void) {
  int64_t ticket = open_ticket;
  open_ticket = 0;
  if (ticket) {
    background_wait(ticket);
  }
}

static void add_share(Tensor *sum, Tensor *share) {
  run_map(FORMULA_add, dtype_for_arithmetic(sum->dtype), sum, TENSORS(sum, share));
}

// The share to which the mean is added: the one that is held, or zeros for a mean that travels narrower. Else NULL.
static Tensor *share_to_add_to(const Replica *replica, Tensor *held, DType wire) {
  if (is_shard(held)) {
    tensor_begin_change(held);
    return held;
  }
  if (wire == replica->form.dtype) {
    return NULL;
  }
  Tensor *zeros = new_share(&replica->form, replica->split, replica->form.dtype, replica->device);
  run_fill(zeros, 0);
  return zeros;
}

// Adds the mean over the ranks of `added`, which may be NULL, and of any whole gradient that the parameter holds.
static void scatter(Replica *replica, Tensor *added) {
  wait_for_open();
  Tensor *parameter = replica_tensor(replica), *held = parameter ? parameter->grad : NULL;
  if (held) {
    require_current(held);
  }
  DType own = replica->form.dtype, widest = replica->options.gradient_dtype;
  DType wire = dtype_size(widest) < dtype_size(own) ? widest : own;
  Tensor *local = !held || is_shard(held) ? added : added ? OP(add, added, held) : held;
  Array layout = shard_layout(&replica->form, replica->split.dim, replica->split.partition->size);
  Tensor *whole = local ? in_layout(local, &layout, wire) : tensor_with_layout(&layout, wire, replica->device);
  if (!local) {
    run_fill(whole, 0);
  }
  Tensor *share = new_share(&layout, replica->split, wire, replica->device);
  Tensor *sum = share_to_add_to(replica, held, wire);
  Request call = reduce_scatter_request(whole, share, replica->split);
  call.share = local != NULL;
  if (local && transfers_overlap(replica->device)) {
    background_start(job_world(), &call,
                     &(BackgroundWork){.source = whole, .destination = share, .result = sum, .deliver = add_share});
    open_ticket = background_last_ticket();
  } else {
    collective_run(job_world(), &call);
    if (call.total_share == 0) {
      return;
    }
    if (sum) {
      add_share(sum, share);
    }
  }
  if (parameter) {
    replace_gradient(parameter, sum ? sum : share, replica->is_unreduced);
  }
}

void scattering_finish(Replicas *replicas) {
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    if (replica->scatters_late) {
      size_t mark = pool_mark();
      scatter(replica, NULL);
      pool_drain(mark);
    }
    if (replica_scatters(replica) && replica_tensor(replica) && !replica_is_paused(replica)) {
      replica->is_unreduced = false;
    }
    replica->scatters_early = replica->scatters_late = false;
  }
  wait_for_open();
  for (int i = 0; i < replicas->count; i++) {
    const Replica *replica = replicas->at[i];
    REQUIRE(!replica->awaits_sync || !replica->is_everywhere || !replica->options.checks_replicas,
            "the ranks changed %s differently. Change parameters in the same way on every rank, or call "
            "model:sync_parameters() afterwards",
            replica->name);
  }
}

// ---- In the pass ----

static bool is_plain(const Tensor *grad) { return !grad || !(grad->sparse || grad->requires_grad); }

static bool takes_gradient(Tensor *leaf, Tensor *grad) {
  Replica *replica = parameter_replica(leaf);
  if (is_shard(leaf)) {
    gather_cache_drop(leaf);
  }
  bool is_paused_shard = replica && is_shard(leaf) && replica_is_paused(replica) && !job_is_solo() &&
                         !modes.grad_enabled && is_plain(grad) && is_plain(leaf->grad);
  if (is_paused_shard) {
    replica_note_form(replica);
  }
  if (is_paused_shard || (replica && replica->scatters_early && replica->list->is_reducing)) {
    scatter(replica, grad);
    return true;
  }
  if (grad && replica) {
    widen_gradient(leaf);
  } else if (grad && is_shard(leaf->grad)) {
    ASSIGN(leaf->grad, gather_copy(leaf->grad));
  }
  return false;
}

static bool sends_gradient(const Tensor *leaf) {
  const Replica *replica = parameter_replica(leaf);
  return replica ? replica_scatters(replica) : is_shard(leaf->grad);
}

static bool awaits_whole(const Saved *saved) { return saved->stand_in && saved->storage == saved->stand_in; }

static void gather_saved(Node *node) {
  WantedWhole *wanted = pool_allocate((size_t)node->saved_count, sizeof *wanted);
  int count = 0;
  for (const Saved *saved = node->saved; saved < node->saved + node->saved_count; saved++) {
    if (awaits_whole(saved)) {
      const Gathered *gathered = gathered_of(saved->stand_in);
      const Storage *storage = gathered->shard->storage;
      REQUIRE(storage->version == saved->stand_in->version,
              "%s needs its input %s, which %s has since changed in place; change a clone, or change it after backward",
              node_label(node), gathered->shard->split.partition->label.name,
              storage->changed_by ? storage->changed_by : "the engine");
      wanted[count++] = (WantedWhole){gathered->shard, gathered->dtype, NULL};
    }
  }
  if (count > 0) {
    gather_for_backward(wanted, count, node->site);
  }
  for (Saved *saved = node->saved; saved < node->saved + node->saved_count; saved++) {
    if (awaits_whole(saved)) {
      saved_move_to(saved, (wanted++)->whole->storage);
    }
  }
}

void scattering_start(void) {
  static const ShardedBackward hooks = {gather_saved, takes_gradient, sends_gradient};
  backward_set_sharding(&hooks);
}
