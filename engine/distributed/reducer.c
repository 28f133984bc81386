#include "distributed/reducer.h"

#include <stdlib.h>
#include <string.h>

#include "autograd/backward_pass.h"
#include "comm/job.h"
#include "comm/join.h"
#include "dispatch/kernel_calls.h"
#include "distributed/join.h"
#include "distributed/negotiation.h"
#include "distributed/reduction.h"
#include "ops/loss/loss_counts.h"

// The reductions under way for one backward or step: one for each group, in the order of the groups.
typedef struct Reductions {
  Object object;
  int count;
  GradientReduction *at[];
} Reductions;

static void abandon(Object *state) {
  Reductions *reductions = (Reductions *)state;
  for (int i = 0; i < reductions->count; i++) {
    reduction_abandon(reductions->at[i]);
  }
}

static void destroy_reductions(void *self) {
  Reductions *reductions = self;
  abandon(self);
  for (int i = 0; i < reductions->count; i++) {
    release(reductions->at[i]);
  }
  free(self);
}

static Reductions *new_reductions(void) {
  size_t groups = 0;
  for (const Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    groups++;
  }
  return object_new(sizeof(Reductions) + groups * sizeof(GradientReduction *), destroy_reductions);
}

static Replica *parameter_replica(const Tensor *leaf) {
  Replica *replica = replica_of(leaf);
  return replica && replica->kind == REPLICA_PARAMETER ? replica : NULL;
}

// The first of the tensors that makes this group's ranks meet, or NULL.
static const Replica *first_in_sync(Tensors tensors, const Group *group) {
  for (int i = 0; group->reducer && !job_is_solo() && i < tensors.count; i++) {
    const Replica *replica = parameter_replica(tensors.at[i]);
    if (replica && replica->list->group == group && !replica_is_paused(replica)) {
      return replica;
    }
  }
  return NULL;
}

// `plan` is NULL outside a backward.
static void mark_reached(Replicas *replicas, const BackwardPlan *plan) {
  for (int i = 0; i < replicas->count; i++) {
    replicas->at[i]->is_reached = replicas->at[i]->gets_sparse = false;
  }
  for (int i = 0; plan && i < plan->leaves.count; i++) {
    Replica *replica = parameter_replica(plan->leaves.at[i]);
    if (replica && replica->list == replicas) {
      replica->is_reached = true;
    }
  }
  for (int i = 0; plan && !plan->create_graph && i < plan->node_count; i++) {
    const Node *node = plan->nodes[i];
    Replica *table = node->name == OP_NAMED(_sparse_embedding)->name && node->edges[0].leaf
                         ? parameter_replica(node->edges[0].leaf)
                         : NULL;
    if (table && table->list == replicas) {
      table->gets_sparse = true;
    }
  }
}

// ---- In backward ----

static Object *begin(const BackwardPlan *plan) {
  for (int i = 0; i < plan->leaves.count; i++) {
    Replica *replica = parameter_replica(plan->leaves.at[i]);
    if (replica) {
      REQUIRE(!replica->list->is_reducing,
              "it reaches the wrapped parameter %s from inside another backward, whose gradients are on their way; "
              "use autograd.grad there",
              replica->name);
      replica->is_unreduced = true;
    }
  }
  Reductions *reductions = NULL;
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    if (first_in_sync(plan->leaves, group)) {
      reductions = reductions ? reductions : new_reductions();
      mark_reached(replicas_of(group), plan);
      GradientReduction *reduction =
          reduction_begin(replicas_of(group), "backward", loss_count_among(plan->nodes, plan->node_count));
      reductions->at[reductions->count++] = retain(reduction);
    }
  }
  return (Object *)reductions;
}

static void leaf_finished(Object *state, Tensor *leaf) {
  Reductions *reductions = (Reductions *)state;
  const Replica *replica = parameter_replica(leaf);
  for (int i = 0; replica && i < reductions->count; i++) {
    reduction_note_finished(reductions->at[i], replica);
  }
}

static void finish(Object *state) {
  Reductions *reductions = (Reductions *)state;
  for (int i = 0; i < reductions->count; i++) {
    reduction_finish(reductions->at[i]);
  }
}

void reducer_start(void) {
  static const BackwardObserver observer = {begin, leaf_finished, finish, abandon};
  backward_set_observer(&observer);
  join_set_shadow_hook(join_answer_reduction);
}

// ---- Before a step, or clipping ----

// Or-ed over the ranks.
typedef struct StepMessage {
  EqualityCheck settings;
  EqualityCheck occasion, listings; // See lua/ddp/data/consistency.lua.
  uint64_t has_unreduced, has_nonfinite;
} StepMessage;

static StepMessage own_message(const Replicas *replicas, Tensors parameters, uint64_t settings) {
  StepMessage message = {0};
  for (int i = 0; i < replicas->count; i++) {
    message.has_unreduced |= replica_holds_unreduced(replicas->at[i]) && !replica_is_paused(replicas->at[i]);
  }
  for (int i = 0; i < parameters.count; i++) {
    const Replica *replica = parameter_replica(parameters.at[i]);
    if (replica && replica->list == replicas && replica->options.checks_replicas) {
      settings = hash_mix(settings, replica->serial);
      message.settings = equality_check_of(settings);
    }
  }
  return message;
}

static void reduce_unreduced(Replicas *replicas) {
  Reductions *reductions = new_reductions();
  mark_reached(replicas, NULL);
  GradientReduction *reduction = reduction_begin(replicas, "unreduced gradients", 0);
  reductions->at[reductions->count++] = retain(reduction);
  finish(&reductions->object);
}

enum { ARG_NAME, ARG_PARAMETERS, ARG_SETTINGS, ARG_IS_FINITE, ARG_OCCASION, ARG_LISTINGS };

static Tensor *agree_on_update(Call *call) {
  const char *name = intern(call->args[ARG_NAME].text);
  Tensors parameters = tensors_of(call->args[ARG_PARAMETERS]);
  bool is_step = strcmp(name, "step") == 0, is_finite = call->args[ARG_IS_FINITE].integer, has_reduced = false;
  int64_t disagreeing_group = -1;
  bool listings_differ = false;
  modes.subject = name;
  for (Group *group = job_next_group(NULL); group && disagreeing_group < 0; group = job_next_group(group)) {
    const Replica *first = first_in_sync(parameters, group);
    if (!first) {
      continue;
    }
    REQUIRE(!first->list->is_reducing, "the gradient of %s is still on its way; call it after backward has returned",
            first->name);
    StepMessage message = own_message(first->list, parameters, (uint64_t)call->args[ARG_SETTINGS].integer);
    message.has_nonfinite = !is_finite;
    message.occasion = equality_check_of((uint64_t)call->args[ARG_OCCASION].integer);
    message.listings = equality_check_of((uint64_t)call->args[ARG_LISTINGS].integer);
    all_reduce_bits(group, name, &message, sizeof message);
    is_finite = !message.has_nonfinite;
    listings_differ = equality_check_failed(message.listings) && !equality_check_failed(message.occasion);
    if (listings_differ || (is_step && equality_check_failed(message.settings))) {
      disagreeing_group = group->id;
    } else if (message.has_unreduced) {
      reduce_unreduced(replicas_of(group));
      has_reduced = true;
    }
  }
  for (int i = 0; is_step && !job_is_solo() && i < parameters.count; i++) {
    Replica *replica = parameter_replica(parameters.at[i]);
    if (replica && !replica_is_paused(replica)) {
      replica_note_change(replica);
      replica->expects_step = true;
    }
  }
  if (disagreeing_group >= 0) {
    add_result(call, value_from_integer(disagreeing_group));
    add_result(call, value_from_boolean(listings_differ));
  } else {
    add_result(call, value_from_text(!is_finite ? "nonfinite" : has_reduced ? "reduced" : "ready"));
  }
  return NULL;
}

COMMAND(agree_on_update,
        "Text name, Tensors parameters, Int settings, Bool is_finite, Int occasion = 0, Int listings = 0",
        "The one message before a step or clipping, and the reduction of what any rank left unreduced. Returns "
        "ready, reduced or nonfinite; or the id of a group whose ranks differ in a step's settings or parameters, and "
        "whether they differ in their listings of files.",
        agree_on_update);
