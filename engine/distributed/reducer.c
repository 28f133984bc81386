#include "distributed/reducer.h"

#include <stdlib.h>
#include <string.h>

#include "autograd/backward_pass.h"
#include "comm/job.h"
#include "comm/join.h"
#include "dispatch/kernel_calls.h"
#include "distributed/gradient_check.h"
#include "distributed/join.h"
#include "distributed/negotiation.h"
#include "distributed/reduction.h"
#include "distributed/replica_check.h"
#include "distributed/sharding/gradients.h"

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
    replicas->at[i]->is_reached = replicas->at[i]->gets_sparse = replicas->at[i]->gets_graph = false;
  }
  for (int i = 0; plan && i < plan->leaves.count; i++) {
    Replica *replica = parameter_replica(plan->leaves.at[i]);
    if (replica && replica->list == replicas) {
      replica->is_reached = true;
      replica->gets_graph = plan->create_graph;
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

static void note_unsynced_losses(const BackwardPlan *plan, Group *group) {
  for (int i = 0; group->reducer && !job_is_solo() && i < plan->leaves.count; i++) {
    const Replica *replica = parameter_replica(plan->leaves.at[i]);
    if (replica && replica->list->group == group) {
      const Losses *losses = losses_of(plan, group);
      if (losses) {
        loss_weights_note_unsynced(replica->list, losses);
      }
      return;
    }
  }
}

static bool syncs_for_other_ranks(const BackwardPlan *plan, Group *group) {
  bool is_asked = false;
  for (int i = 0; group == job_world() && group->reducer && !job_is_solo() && i < plan->node_count; i++) {
    is_asked |= plan->nodes[i]->syncs_world;
  }
  for (int i = 0; is_asked && i < replicas_of(group)->count; i++) {
    const Replica *replica = replicas_of(group)->at[i];
    if (replica->kind == REPLICA_PARAMETER && !replica_is_paused(replica)) {
      return true;
    }
  }
  return false;
}

static Object *begin(const BackwardPlan *plan) {
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    loss_weights_forget_unused(replicas_of(group));
  }
  for (int i = 0; i < plan->leaves.count; i++) {
    Replica *replica = parameter_replica(plan->leaves.at[i]);
    if (replica) {
      REQUIRE(!replica->list->is_reducing,
              "it reaches the wrapped parameter %s from inside another backward, whose gradients are on their way; "
              "use autograd.grad there",
              replica->name);
      REQUIRE(plan->leaves.at[i]->device != DEVICE_META,
              "%s is on meta and has no values; first call to_empty(device), or load_state_dict(state, { assign = "
              "true })",
              replica->name);
      replica->holds_part &= replica->is_unreduced && plan->leaves.at[i]->grad;
      replica->is_unreduced = true;
    }
  }
  Reductions *reductions = NULL;
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    if (first_in_sync(plan->leaves, group) || syncs_for_other_ranks(plan, group)) {
      reductions = reductions ? reductions : new_reductions();
      mark_reached(replicas_of(group), plan);
      GradientReduction *reduction = reduction_begin(replicas_of(group), "backward", losses_of(plan, group));
      reductions->at[reductions->count++] = retain(reduction);
      scattering_begin(replicas_of(group), plan);
    } else {
      note_unsynced_losses(plan, group);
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
    scattering_finish(reduction_replicas(reductions->at[i]));
  }
}

void reducer_start(void) {
  static const BackwardObserver observer = {begin, leaf_finished, finish, abandon};
  backward_set_observer(&observer);
  join_set_shadow_hook(join_answer_reduction);
}

void reducer_finish(void) {
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    join_keep_common_replicas(replicas_of(group));
    replica_check_at_end(replicas_of(group));
  }
}

// ---- Before a step, or clipping ----

// What each rank tells of its loaders: see lua/ddp/data/consistency.lua.
enum { LOADER_COUNT, PROGRESS, ORDER, LATEST_FETCHES, LATEST_POSITION, LOADER_NOTES };

// Or-ed over the ranks.
typedef struct StepMessage {
  EqualityCheck settings, gradients;
  EqualityCheck loaders[LOADER_NOTES];
  uint64_t has_unreduced, has_nonfinite, may_be_uneven;
} StepMessage;

// What is wrong with the ranks' loaders, or NULL.
static const char *loader_fault(const StepMessage *message) {
  const EqualityCheck *notes = message->loaders;
  if (equality_check_failed(notes[LOADER_COUNT])) {
    return NULL;
  }
  if (!message->may_be_uneven && equality_check_failed(notes[LATEST_FETCHES]) &&
      equality_check_failed(notes[LATEST_POSITION])) {
    return "skipped";
  }
  return equality_check_failed(notes[ORDER]) && !equality_check_failed(notes[PROGRESS]) ? "order" : NULL;
}

static StepMessage own_message(Replicas *replicas, Tensors parameters, uint64_t settings) {
  StepMessage message = {.gradients = equality_check_of(gradient_check_digest(replicas, parameters))};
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
  loss_weights_forget_unused(replicas);
  GradientReduction *reduction = reduction_begin(replicas, "unreduced gradients", NULL);
  reductions->at[reductions->count++] = retain(reduction);
  scattering_begin(replicas, NULL);
  finish(&reductions->object);
}

static bool any_is_wrapped(Tensors parameters) {
  for (int i = 0; i < parameters.count; i++) {
    if (parameter_replica(parameters.at[i])) {
      return true;
    }
  }
  return false;
}

// Whether the digests differed, and still do now that unreduced gradients are reduced.
static bool digests_differ(Replicas *replicas, const char *name, Tensors parameters, const StepMessage *message) {
  EqualityCheck check = message->gradients;
  if (message->has_unreduced && equality_check_failed(check)) {
    check = equality_check_of(gradient_check_digest(replicas, parameters));
    all_reduce_bits(replicas->group, name, &check, sizeof check);
  }
  return equality_check_failed(check);
}

// A gradient that must not be stepped.
typedef struct Objection {
  const char *reason; // NULL if there is none.
  Tensor *parameter;  // NULL if only other ranks have it.
} Objection;

static Objection objection_to_step(Replicas *replicas, Tensors parameters, const StepMessage *message) {
  Objection objection = {0};
  if (digests_differ(replicas, "step", parameters, message) &&
      gradient_check_all(replicas, parameters, &objection.parameter)) {
    objection.reason = "differs";
  }
  // A rank that is out of data catches up only on what is wrapped.
  for (int i = 0; replicas->group->active_count < replicas->group->size && i < parameters.count; i++) {
    if (!objection.reason && parameters.at[i]->grad && !is_split(parameters.at[i]) &&
        !parameter_replica(parameters.at[i])) {
      objection = (Objection){"missed", parameters.at[i]};
    }
  }
  return objection;
}

static void note_step(Tensors parameters) {
  for (int i = 0; !job_is_solo() && i < parameters.count; i++) {
    Replica *replica = parameter_replica(parameters.at[i]);
    if (replica && replica_is_paused(replica)) {
      ASSIGN(replica->list->unsynced_losses, NULL); // The rank steps by its own gradients.
    } else if (replica) {
      replica_note_change(replica);
      replica->expects_step = true;
    }
  }
}

static int64_t position_among(Tensors tensors, const Tensor *wanted) {
  for (int i = 0; i < tensors.count; i++) {
    if (tensors.at[i] == wanted) {
      return i + 1;
    }
  }
  return 0;
}

enum { ARG_NAME, ARG_PARAMETERS, ARG_SETTINGS, ARG_IS_FINITE, ARG_MAY_BE_UNEVEN, ARG_LOADER_NOTES };

static Tensor *agree_on_update(Call *call) {
  const char *name = intern(call->args[ARG_NAME].text);
  Tensors parameters = tensors_of(call->args[ARG_PARAMETERS]);
  bool is_step = strcmp(name, "step") == 0, is_finite = call->args[ARG_IS_FINITE].integer, has_reduced = false;
  bool meets_in_world = is_step && !job_is_solo() && !any_is_wrapped(parameters);
  int64_t disagreeing_group = -1;
  const char *fault = NULL;
  Objection objection = {0};
  modes.subject = name;
  for (int i = 0; i < parameters.count && !job_is_solo(); i++) {
    const Replica *replica = parameter_replica(parameters.at[i]);
    if (replica && replica_is_paused(replica)) {
      backward_helpers.split_gradients->whole_gradient(parameters.at[i]);
    }
  }
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    Replicas *replicas = replicas_of(group);
    const Replica *first = first_in_sync(parameters, group);
    if (!first && !(meets_in_world && group == job_world())) {
      if (!is_step) {
        gradient_check_note_clipping(replicas, parameters, false);
      }
      continue;
    }
    REQUIRE(!first || !replicas->is_reducing,
            "the gradient of %s is still on its way; call it after backward has returned", first->name);
    StepMessage message = own_message(replicas, parameters, (uint64_t)call->args[ARG_SETTINGS].integer);
    message.has_unreduced &= first != NULL;
    message.has_nonfinite = !is_finite;
    message.may_be_uneven = (uint64_t)call->args[ARG_MAY_BE_UNEVEN].integer;
    for (int note = 0; note < LOADER_NOTES; note++) {
      message.loaders[note] = equality_check_of((uint64_t)call->args[ARG_LOADER_NOTES + note].integer);
    }
    all_reduce_bits(group, name, &message, sizeof message);
    is_finite = !message.has_nonfinite;
    fault = loader_fault(&message);
    if (fault || (is_step && equality_check_failed(message.settings))) {
      disagreeing_group = group->id;
      break;
    }
    if (message.has_unreduced) {
      reduce_unreduced(replicas);
      has_reduced = true;
    }
    if (!is_step) {
      bool differs = equality_check_failed(message.settings) || digests_differ(replicas, name, parameters, &message);
      gradient_check_note_clipping(replicas, parameters, !differs);
    } else if (is_finite) {
      objection = objection_to_step(replicas, parameters, &message);
    }
  }
  if (is_step) {
    note_step(parameters);
  }
  if (disagreeing_group >= 0) {
    add_result(call, value_from_integer(disagreeing_group));
    add_result(call, fault ? value_from_text(fault) : value_from_boolean(false));
  } else if (objection.reason) {
    add_result(call, value_from_text(objection.reason));
    add_result(call, value_from_boolean(false));
    add_result(call, value_from_integer(position_among(parameters, objection.parameter)));
  } else {
    add_result(call, value_from_text(!is_finite ? "nonfinite" : has_reduced ? "reduced" : "ready"));
  }
  return NULL;
}

COMMAND(
    agree_on_update,
    "Text name, Tensors parameters, Int settings, Bool is_finite, Bool may_be_uneven = false, Int loaders = 0, "
    "Int progress = 0, Int order = 0, Int fetches = 0, Int position = 0",
    "The one message before a step or clipping, and the reduction of what any rank left unreduced. A step's wrapped "
    "parameters are of one group. Returns ready, reduced or nonfinite; or the id of a group whose ranks differ in "
    "a step's settings or parameters, and order or skipped if their loaders are at fault; or, for a gradient that "
    "differs between ranks or that a joined rank has missed, that word, false, and the parameter's position.",
    agree_on_update);
