// The commands through which optimisers update a sharded model, and Lua asks about shards.
//
// A parameter that is whole on every rank is updated through its *part*: a shard on this rank's rows of its memory.
// For the update the two change places, so a class sees the parameter itself. Afterwards the ranks gather each other's
// rows in place.
#include "comm/collective.h"
#include "comm/job.h"
#include "core/deferral.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/linked_copies.h"
#include "distributed/replicas.h"
#include "distributed/sharding/gather.h"
#include "distributed/sharding/transfers.h"

static Tensor *is_shard_command(Call *call) {
  add_result(call, value_from_boolean(is_shard(ARG(0))));
  return NULL;
}

COMMAND(is_shard, "Tensor input", "Whether it is split as a sharded model's state is.", is_shard_command);

static bool overlap(const Tensor *first, const Tensor *second) {
  const char *one = first->data, *other = second->data;
  return first->storage == second->storage && !is_split(first) && !is_split(second) && first->numel && second->numel &&
         one < other + tensor_span_bytes(second) && other < one + tensor_span_bytes(first);
}

static Tensor *find_overlap_command(Call *call) {
  Tensors tensors = tensors_of(call->args[0]);
  for (int second = 1; second < tensors.count; second++) {
    for (int first = 0; first < second; first++) {
      if (overlap(tensors.at[first], tensors.at[second])) {
        add_result(call, value_from_integer(first + 1));
        add_result(call, value_from_integer(second + 1));
        return NULL;
      }
    }
  }
  return NULL;
}

COMMAND(find_overlap, "Tensors tensors", "The positions of the first two whole tensors that share memory, or nil.",
        find_overlap_command);

static Tensor *advise_command(Call *call) {
  allocator_set_advice(intern(call->args[0].text));
  return NULL;
}

COMMAND(set_memory_advice, "Text text", "Sets the end of the message that memory has run out.", advise_command);

// NULL unless its optimiser state is sharded.
static Replica *sharded_replica(const Tensor *parameter) {
  Replica *replica = parameter_replica(parameter);
  if (!replica || replica->options.shard == SHARD_NOTHING) {
    return NULL;
  }
  replica_note_form(replica);
  return replica->split.partition ? replica : NULL;
}

static Tensor *bind_part_command(Call *call) {
  Tensor *part = ARG(0), *parameter = ARG(1);
  const Replica *replica = is_shard(parameter) ? NULL : sharded_replica(parameter);
  if (replica) {
    tensor_rebind(part, own_window(parameter, replica->split));
    split_assign(&part->split, replica->split);
  }
  add_result(call, value_from_boolean(replica != NULL));
  return NULL;
}

COMMAND(bind_part, "Tensor part, Tensor parameter",
        "Makes a tensor the part of a whole parameter, and returns whether that has one.", bind_part_command);

static Tensor *gradient_from_command(Call *call) {
  Tensor *whole = ARG(1);
  const Replica *replica = sharded_replica(ARG(0));
  if (!replica || !replica_scatters(replica) || whole->sparse || is_split(whole) ||
      !ints_equal(shape_of(whole), (Ints){replica->form.shape, replica->form.ndim})) {
    return NULL;
  }
  Tensor *share = new_share(&replica->form, replica->split, replica->form.dtype, replica->device);
  run_copy(share, own_window(whole, replica->split));
  return share;
}

COMMAND(cut_gradient, "Tensor parameter, Tensor whole",
        "A copy of this rank's rows, if the parameter's gradients are sharded.", gradient_from_command);

enum { PARAMETERS, PARTS };

// Joined ranks do not catch up on an optimiser that has any sharded parameter, with a gradient or without.
static const char *obstacle_to_step(const Replica *replica) {
  if (job_world()->active_count < job_world()->size) {
    return "join";
  }
  return !replica->tensor->grad ? NULL : job_is_solo() ? "dist.solo" : replica_is_paused(replica) ? "no_sync" : NULL;
}

static void take_contents(Tensor *tensor, const Tensor *source) {
  tensor_rebind(tensor, source);
  split_assign(&tensor->split, source->split);
  ASSIGN(tensor->grad, source->grad);
}

static Tensor *swap_parts_command(Call *call) {
  Tensors parameters = tensors_of(call->args[PARAMETERS]), parts = tensors_of(call->args[PARTS]);
  Tensor *held = NULL;
  for (int i = 0; i < parameters.count; i++) {
    if (parts.at[i] != parameters.at[i]) {
      held = held ? held : tensor_alias(parts.at[i]);
      take_contents(held, parts.at[i]);
      take_contents(parts.at[i], parameters.at[i]);
      take_contents(parameters.at[i], held);
    }
  }
  return NULL;
}

COMMAND(swap_parts, "Tensors parameters, Tensors parts", "Exchanges their memory and their gradients.",
        swap_parts_command);

static Tensor *begin_update_command(Call *call) {
  Tensors parameters = tensors_of(call->args[PARAMETERS]), parts = tensors_of(call->args[PARTS]);
  modes.subject = "step";
  gather_forget();
  for (int i = 0; i < parameters.count; i++) {
    const Replica *replica = sharded_replica(parameters.at[i]);
    const char *obstacle = replica ? obstacle_to_step(replica) : NULL;
    REQUIRE(!obstacle, "each rank updates only its own rows of %s, which is sharded, so it cannot be stepped inside %s",
            replica->name, obstacle);
  }
  for (int i = 0; i < parameters.count; i++) {
    Tensor *part = parts.at[i], *grad = parameters.at[i]->grad;
    if (part != parameters.at[i]) {
      ASSIGN(part->grad, grad && !grad->sparse && !is_split(grad) ? own_window(grad, part->split) : grad);
      parameter_replica(parameters.at[i])->lent_version = grad ? grad->storage->version : 0;
    }
  }
  return NULL;
}

COMMAND(begin_sharded_update, "Tensors parameters, Tensors parts",
        "Lends the parts their gradients. A parameter without a part stands for it.", begin_update_command);

static void gather_in_place(Tensor *tensor, Split split) {
  // The update has counted the change already.
  Array layout = shard_layout(&tensor->array, split.dim, split.partition->size);
  Tensor *whole = in_layout(tensor, &layout, tensor->dtype);
  storage_fill_readers(tensor->storage);
  Request gather = all_gather_request(whole, own_window(whole, split), split);
  collective_run(job_world(), &gather);
  if (whole != tensor) {
    run_copy(tensor, whole);
  }
}

// An update may also have assigned `data` or `grad`, or changed its rows of a whole gradient.
static void take_update(Tensor *parameter, Tensor *part) {
  const Replica *replica = parameter_replica(parameter);
  Tensor *grad = part->grad, *lent = parameter->grad;
  if (part->storage != parameter->storage) {
    tensor_rebind(parameter, is_shard(part) ? link_leaf_copy(gather_copy(part), part) : part);
  } else if (lent) {
    gather_in_place(parameter, part->split);
  }
  if (!grad || !lent || grad->storage != lent->storage) {
    ASSIGN(parameter->grad, is_shard(grad) && !(replica && replica_scatters(replica)) ? gather_copy(grad) : grad);
  } else if (is_shard(grad) && !is_split(lent) && replica && lent->storage->version != replica->lent_version) {
    gather_in_place(lent, grad->split);
  }
  ASSIGN(part->grad, NULL);
}

static Tensor *end_update_command(Call *call) {
  Tensors parameters = tensors_of(call->args[PARAMETERS]), parts = tensors_of(call->args[PARTS]);
  modes.subject = "step";
  for (int i = 0; i < parameters.count; i++) {
    if (parts.at[i] != parameters.at[i]) {
      size_t mark = pool_mark();
      take_update(parameters.at[i], parts.at[i]);
      pool_drain(mark);
    }
  }
  return NULL;
}

COMMAND(end_sharded_update, "Tensors parameters, Tensors parts", "Gathers the updated parts into their parameters.",
        end_update_command);
