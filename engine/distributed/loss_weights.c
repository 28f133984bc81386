#include "distributed/loss_weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/job.h"
#include "comm/tensor_collective.h"
#include "dispatch/kernel_calls.h"
#include "distributed/negotiation.h"
#include "ops/loss/loss_counts.h"

#define CALL_NAME "the counts of losses"

enum { SOME_ON_GPU = 1, SOME_TAKE_GRADIENT = 2 };

struct Losses {
  Object object;
  LossCount **at; // Each is owned.
  int count, capacity;
  bool are_weighted;
};

static void destroy_losses(void *self) {
  Losses *losses = self;
  for (int i = 0; i < losses->count; i++) {
    if (losses->are_weighted) {
      ASSIGN(losses->at[i]->divisor, NULL);
      ASSIGN(losses->at[i]->whole_mean, NULL);
    }
    release(losses->at[i]);
  }
  free((void *)losses->at);
  object_free(losses);
}

static Losses *new_losses(void) { return object_new(sizeof(Losses), destroy_losses); }

static void add_loss(Losses *losses, LossCount *loss) {
  if (losses->count == losses->capacity) {
    int capacity = 2 * losses->capacity + 4;
    losses->at = (LossCount **)checked_realloc((void *)losses->at, (size_t)capacity, sizeof(LossCount *));
    losses->capacity = capacity;
  }
  losses->at[losses->count++] = retain(loss);
}

// ---- Which group weights a loss ----

// A parameter that a node leads to, or NULL.
static const Replica *preferred(const Replica *first, const Replica *second) {
  if (!first || !second || replica_is_paused(first) != replica_is_paused(second)) {
    return first && (!second || replica_is_paused(second)) ? first : second;
  }
  const Group *one = first->list->group, *other = second->list->group;
  return one->size > other->size || (one->size == other->size && one->id <= other->id) ? first : second;
}

static int newest_first(const void *first, const void *second) {
  uint64_t one = (*(Node *const *)first)->number, other = (*(Node *const *)second)->number;
  return (one < other) - (one > other);
}

// For each node of the plan, the parameter whose group would weight it.
static const Replica **preferred_parameters(const BackwardPlan *plan) {
  const Replica **found = (const Replica **)pool_allocate((size_t)plan->node_count + 1, sizeof(Replica *));
  for (int i = plan->node_count - 1; i >= 0; i--) {
    for (const Edge *edge = plan->nodes[i]->edges; edge < plan->nodes[i]->edges + plan->nodes[i]->edge_count; edge++) {
      if (edge->leaf && edge->leaf->requires_grad) {
        found[i] = preferred(found[i], parameter_replica(edge->leaf));
      } else if (edge->node) {
        Node *const *next = (Node *const *)bsearch((const void *)&edge->node, (const void *)plan->nodes,
                                                   (size_t)plan->node_count, sizeof(Node *), newest_first);
        found[i] = preferred(found[i], found[next - plan->nodes]);
      }
    }
  }
  return found;
}

Losses *losses_of(const BackwardPlan *plan, const Group *group) {
  Losses *losses = NULL;
  const Replica **parameters = NULL;
  for (int i = plan->node_count - 1; i >= 0; i--) {
    LossCount *loss = loss_count_of(plan->nodes[i]);
    if (loss && !parameters && job_group_count() > 1) {
      parameters = preferred_parameters(plan);
    }
    if (loss && (!parameters || (parameters[i] && parameters[i]->list->group == group))) {
      losses = losses ? losses : new_losses();
      add_loss(losses, loss);
    }
  }
  return losses;
}

// ---- Matching the ranks' losses ----

// Matching losses have the same slot on all ranks.
typedef struct Slots {
  int64_t count;
  struct {
    int64_t slot, ranks; // How many have it.
  } * of_loss;
} Slots;

static uint64_t key_of(const Losses *losses, int position) {
  const char *site = losses->at[position]->site ? losses->at[position]->site : "";
  uint64_t key = 0;
  for (const char *character = site; *character; character++) {
    key = hash_mix(key, (uint8_t)*character);
  }
  for (int earlier = 0; earlier < position; earlier++) {
    key += strcmp(losses->at[earlier]->site ? losses->at[earlier]->site : "", site) == 0;
  }
  return key;
}

// `totals` says how many losses each rank has.
static Slots match(Group *group, const Losses *losses, const int64_t *totals) {
  int64_t most = 0, all = 0, before = 0, ranks = 0;
  for (int rank = 0; rank < group->size; rank++) {
    most = totals[rank] > most ? totals[rank] : most;
    before += rank < group->rank ? totals[rank] : 0;
    all += totals[rank];
    ranks += totals[rank] > 0;
  }
  Slots slots = {most, pool_allocate((size_t)losses->count + 1, sizeof *slots.of_loss)};
  if (all == most * ranks) {
    for (int i = 0; i < losses->count; i++) {
      slots.of_loss[i].slot = i;
      slots.of_loss[i].ranks = ranks;
    }
    return slots;
  }
  uint64_t *keys = pool_allocate((size_t)all, sizeof *keys);
  for (int i = 0; i < losses->count; i++) {
    keys[before + i] = key_of(losses, i);
  }
  all_reduce_bits(group, CALL_NAME, keys, (size_t)all * sizeof *keys);
  slots.count = all;
  for (int i = 0; i < losses->count; i++) {
    for (int64_t other = 0; other < all; other++) {
      if (keys[other] == keys[before + i]) {
        slots.of_loss[i].slot = other;
        slots.of_loss[i].ranks++;
      }
    }
  }
  return slots;
}

static EqualityCheck check_of_counts(const Losses *losses) {
  uint64_t hash = 0;
  for (int i = 0; i < losses->count; i++) {
    uint64_t bits = 0;
    memcpy(&bits, &losses->at[i]->count, sizeof bits);
    hash = hash_mix(hash, bits);
  }
  return losses->count > 0 ? equality_check_of(hash) : (EqualityCheck){0};
}

// ---- Inside no_sync ----

void loss_weights_note_unsynced(Replicas *replicas, const Losses *losses) {
  if (!replicas->unsynced_losses) {
    replicas->unsynced_losses = retain(new_losses());
  }
  for (int i = 0; i < losses->count; i++) {
    add_loss((Losses *)replicas->unsynced_losses, losses->at[i]);
  }
}

void loss_weights_forget_unused(Replicas *replicas) {
  for (int i = 0; replicas->unsynced_losses && i < replicas->count; i++) {
    if (replica_holds_unreduced(replicas->at[i])) {
      return;
    }
  }
  ASSIGN(replicas->unsynced_losses, NULL);
}

static void read_counts(const Losses *losses) {
  for (int i = 0; i < losses->count; i++) {
    if (losses->at[i]->on_gpu) {
      losses->at[i]->count = read_number(losses->at[i]->on_gpu);
    }
  }
}

static void require_equal_counts(Group *group, const Losses *losses) {
  Request call = collective_without_data(group, CALL_NAME);
  call.share = losses->count;
  call.shares = pool_allocate((size_t)group->size, sizeof(int64_t));
  collective_run(group, &call);
  Slots slots = match(group, losses, call.shares);

  // The largest of the negated counts is the smallest.
  double(*extremes)[2] = pool_allocate((size_t)slots.count, sizeof *extremes);
  for (int64_t slot = 0; slot < slots.count; slot++) {
    extremes[slot][0] = extremes[slot][1] = -INFINITY;
  }
  for (int i = 0; i < losses->count; i++) {
    extremes[slots.of_loss[i].slot][0] = losses->at[i]->count;
    extremes[slots.of_loss[i].slot][1] = -losses->at[i]->count;
  }
  call = collective_on_host(group, CALL_NAME, extremes, 2 * slots.count, DTYPE_FLOAT64, REDUCE_OP_MAX);
  collective_run(group, &call);
  for (int64_t slot = 0; slot < slots.count; slot++) {
    const char *site = NULL;
    for (int i = 0; i < losses->count; i++) {
      site = slots.of_loss[i].slot == slot ? losses->at[i]->site : site;
    }
    REQUIRE(
        !(extremes[slot][0] > -extremes[slot][1]),
        "inside no_sync, a loss%s%s was a mean over %.9g on one rank but over %.9g on another, and its gradients can "
        "no longer be weighted by those counts. Use a loader with global_batch_size, or reduction = "
        "\"global_mean\"; or take reduction = \"sum\" and divide by one number on all ranks",
        site ? " at " : "", site ? site : "", -extremes[slot][1], extremes[slot][0]);
  }
}

// ---- Weighting ----

static Tensor *element(const Tensor *vector, int64_t position) {
  return tensor_window(vector, NO_INTS, NO_INTS, position);
}

// `totals` has room for each slot's count, and then for each slot's sum if some count takes a gradient.
static void weigh(Group *group, Losses *losses, Slots slots, Tensor *totals) {
  if (totals->numel > losses->count) {
    run_fill(totals, 0);
  }
  for (int i = 0; i < losses->count; i++) {
    const LossCount *loss = losses->at[i];
    Tensor *count = element(totals, slots.of_loss[i].slot);
    if (loss->on_gpu) {
      run_copy(count, loss->on_gpu);
    } else {
      run_fill(count, loss->count);
    }
    if (loss->sum) {
      run_copy(element(totals, slots.count + slots.of_loss[i].slot), loss->sum);
    }
  }
  Request call = collective_on_tensor(group, CALL_NAME, totals, REDUCE_OP_SUM);
  collective_run(group, &call);
  losses->are_weighted = true;
  for (int i = 0; i < losses->count; i++) {
    LossCount *loss = losses->at[i];
    Tensor *count = element(totals, slots.of_loss[i].slot);
    if (loss->sum) {
      Tensor *sum = element(totals, slots.count + slots.of_loss[i].slot);
      run_map(FORMULA_div, DTYPE_FLOAT64, sum, TENSORS(sum, count));
      ASSIGN(loss->whole_mean, sum);
    }
    run_map(FORMULA_div, DTYPE_FLOAT64, count, TENSORS(count, tensor_number((double)slots.of_loss[i].ranks)));
    ASSIGN(loss->divisor, count);
  }
}

uint64_t negotiate_with_losses(Replicas *replicas, const char *call_name, Losses *losses) {
  Group *group = replicas->group;
  Losses none = {0};
  losses = losses ? losses : &none;
  const Losses *unsynced = replicas->unsynced_losses ? pool_adopt(retain(replicas->unsynced_losses)) : &none;
  read_counts(unsynced);
  Negotiation negotiation = {{check_of_counts(losses), check_of_counts(unsynced), 0}, losses->count, NULL};
  Tensor *totals = NULL;
  for (int i = 0; i < losses->count; i++) {
    const LossCount *loss = losses->at[i];
    negotiation.losses.flags |= (loss->on_gpu ? SOME_ON_GPU : 0) | (loss->sum ? SOME_TAKE_GRADIENT : 0);
    // A GPU's memory is at its fullest now, and running out can be mended only before anything is sent.
    if (loss->on_gpu && !totals) {
      totals = tensor_empty(INTS(losses->count), DTYPE_FLOAT64, loss->on_gpu->device);
    }
  }
  uint64_t number = negotiate(replicas, call_name, &negotiation);
  ASSIGN(replicas->unsynced_losses, NULL);

  const LossSummary *united = &negotiation.losses;
  if (equality_check_failed(united->unsynced_counts)) {
    require_equal_counts(group, unsynced);
  }
  if (united->flags || equality_check_failed(united->counts)) {
    Slots slots = match(group, losses, negotiation.loss_totals);
    int64_t length = united->flags & SOME_TAKE_GRADIENT ? 2 * slots.count : slots.count;
    Device device = DEVICE_CPU;
    if (united->flags & SOME_ON_GPU) {
      device = group->gpu_transport ? group->gpu : totals ? totals->device : device_parse("cuda");
    }
    if (!totals || totals->numel != length || totals->device != device) {
      totals = tensor_empty(INTS(length), DTYPE_FLOAT64, device);
    }
    weigh(group, losses, slots, totals);
  }
  return number;
}
