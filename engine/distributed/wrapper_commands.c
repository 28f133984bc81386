// The operators through which nn.DDP tells the engine of a model's tensors, and makes them equal again.
#include "comm/job.h"
#include "dispatch/kernel_calls.h"
#include "distributed/join.h"
#include "distributed/reducer.h"
#include "distributed/replica_check.h"
#include "distributed/sharding/parameters.h"

static Replicas *replicas_in(Value group_id) { return replicas_of(job_group(group_id.integer)); }

static Tensor *start_reducer(Call *call) {
  (void)call;
  reducer_start();
  return NULL;
}

COMMAND(start_reducer, "", "Prepares for a wrapped model, which may have no tensors yet.", start_reducer);

enum {
  ARG_KEY,
  ARG_TENSOR,
  ARG_NAME,
  ARG_KIND,
  ARG_GROUP,
  ARG_MODEL,
  ARG_BUCKET_BYTES,
  ARG_DTYPE,
  ARG_CHECKS,
  ARG_SHARD,
  ARG_ROOT
};

static Tensor *replicate(Call *call) {
  const Value *args = call->args;
  modes.subject = "nn.DDP";
  WrapperOptions options = {args[ARG_MODEL].integer, args[ARG_BUCKET_BYTES].integer, (DType)args[ARG_DTYPE].integer,
                            args[ARG_CHECKS].integer, (ShardLevel)args[ARG_SHARD].integer};
  Replicas *replicas = replicas_in(args[ARG_GROUP]);
  int root = is_given(args[ARG_ROOT]) ? (int)args[ARG_ROOT].integer : KEEPS_OWN_VALUE;
  if (args[ARG_KIND].integer == REPLICA_PARAMETER) {
    replicas_add_parameter(replicas, args[ARG_TENSOR].tensor, args[ARG_NAME].text, options, root);
  } else {
    replicas_add(replicas, args[ARG_KEY].tensor, args[ARG_TENSOR].tensor, args[ARG_NAME].text,
                 (ReplicaKind)args[ARG_KIND].integer, options, root);
  }
  return NULL;
}

COMMAND(replicate,
        "Tensor key, Tensor tensor, Text name, {parameter|mean|broadcast|check} kind, Int group, Int model, "
        "Int bucket_bytes, DType gradient_dtype, Bool checks_replicas, {nothing|optimizer|gradients|parameters} shard, "
        "Int? root",
        "Keeps a tensor equal on all ranks. It takes the root's value, or without a root is compared.", replicate);

static Tensor *stop_replicating(Call *call) {
  Tensor *key = call->args[0].tensor;
  Replica *replica = replica_of(key);
  if (replica) {
    replica_remove_holder(replica, call->args[1].integer);
    if (replica->holder_count == 0) {
      ASSIGN(key->replica, NULL);
    }
  }
  return NULL;
}

COMMAND(stop_replicating, "Tensor key, Int model", "For a tensor that has left a wrapped model. It sends nothing.",
        stop_replicating);

static Tensor *replace_buffer(Call *call) {
  Replica *replica = replica_of(call->args[0].tensor);
  if (replica && replica->kind != REPLICA_PARAMETER) {
    ASSIGN(replica->tensor, call->args[1].tensor);
    replica->is_changed = true;
  }
  return NULL;
}

COMMAND(replace_buffer, "Tensor key, Tensor buffer", "Gives a buffer's place to another tensor.", replace_buffer);

static Tensor *describe_replica(Call *call) {
  const Replica *replica = replica_of(call->args[0].tensor);
  if (replica) {
    add_result(call, value_from_text(replica->name));
    add_result(call, value_from_integer(replica->list->group->id));
    add_result(call, value_from_integer((int64_t)replica->serial));
  }
  return NULL;
}

COMMAND(describe_replica, "Tensor key", "The name, group and serial number of a wrapped tensor, or nil.",
        describe_replica);

static Tensor *has_been_used(Call *call) {
  const Tensor *tensor = call->args[0].tensor;
  add_result(call,
             value_from_integer(tensor->object.references > 1 || tensor->storage->saved_count > 0 || tensor->grad));
  return NULL;
}

COMMAND(has_been_used, "Tensor parameter", "1 if it has a gradient, or more than its handle holds it.", has_been_used);

static Tensor *pause_models(Call *call) {
  set_paused_models(ints_of(call->args[0]));
  return NULL;
}

COMMAND(pause_models, "Ints models", "Says which models are inside no_sync.", pause_models);

static Tensor *sync_replicas(Call *call) {
  Tensors keys = tensors_of(call->args[0]);
  modes.subject = "sync_parameters";
  for (int i = 0; i < keys.count; i++) {
    if (replica_of(keys.at[i])) {
      replica_broadcast(replica_of(keys.at[i]), "sync_parameters", ROOT_FIRST_ACTIVE);
    }
  }
  return NULL;
}

COMMAND(sync_replicas, "Tensors keys", "Gives every rank rank 0's values.", sync_replicas);

// ---- Resets ----

static Tensor *watch_reset(Call *call) {
  const Replicas *replicas = replicas_in(call->args[0]);
  for (int i = 0; i < replicas->count; i++) {
    if (replica_tensor(replicas->at[i])) {
      replicas->at[i]->before_reset = stamp_of(replicas->at[i]->tensor);
    }
  }
  return NULL;
}

COMMAND(watch_reset, "Int group", "Notes how the group's tensors stand.", watch_reset);

static bool was_reset(const Replica *replica) {
  return replica->kind != REPLICA_MEAN_BUFFER && replica_tensor(replica) &&
         !stamp_is_current(replica->before_reset, replica->tensor);
}

static Tensor *share_reset(Call *call) {
  Replicas *replicas = replicas_in(call->args[0]);
  uint8_t *is_reset = pool_allocate((size_t)replicas->count + 1, 1);
  bool has_reset_parameter = false;
  for (int i = 0; i < replicas->count; i++) {
    is_reset[i] = was_reset(replicas->at[i]);
    has_reset_parameter |= is_reset[i] && replicas->at[i]->kind == REPLICA_PARAMETER;
  }
  if (!has_reset_parameter) {
    return NULL;
  }
  modes.subject = "a reset of parameters";
  all_reduce_bits(replicas->group, modes.subject, is_reset, (size_t)replicas->count);
  for (int i = 0; i < replicas->count; i++) {
    if (is_reset[i]) {
      replica_broadcast(replicas->at[i], modes.subject, ROOT_FIRST_ACTIVE);
    }
  }
  return NULL;
}

COMMAND(share_reset, "Int group",
        "If a parameter has changed since watch_reset, all ranks take rank 0's values of whatever has.", share_reset);

// ---- Whole groups ----

static Tensor *compare_replicas(Call *call) {
  if (job_group(call->args[0].integer)->size > 1) {
    replica_check_all(replicas_in(call->args[0]), false);
  }
  return NULL;
}

COMMAND(compare_replicas, "Int group", "The replica check on every parameter, as before a checkpoint.",
        compare_replicas);

static Tensor *missed_calls(Call *call) {
  add_result(call, value_from_integer(replicas_in(call->args[0])->missed_calls));
  return NULL;
}

COMMAND(missed_calls, "Int group", "How many calls this rank has answered since it last caught up.", missed_calls);

static Tensor *catch_up(Call *call) {
  modes.subject = "join";
  const char *missed = join_catch_up(replicas_in(call->args[0]), (int)call->args[1].integer);
  add_result(call, missed ? VALUE(missed) : NIL);
  return NULL;
}

COMMAND(catch_up, "Int group, Int root",
        "After a join, gives every rank the root's wrapped tensors: see join_catch_up.", catch_up);
