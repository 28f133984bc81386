// Gradients in a graph that has split tensors.
//
// Each rank differentiates its own graph, and together they differentiate the sum of all ranks' losses
// (collectives/collectives.h). A loss of the whole batch is in that sum once for each of the N ranks. So in a pass
//
//   - a share has N times the gradient that one process would give those rows, and
//   - an ordinary tensor that went into work on shares has a part whose mean over the ranks is one process's gradient.
//
// That mean is what the reducer takes of wrapped parameters anyway, so most gradients never need converting. Those
// that a script sees or gives are converted here: in hooks, custom functions, autograd.grad and unwrapped leaves, and
// those that it reads before they are reduced.
#include "autograd/backward_pass.h"
#include "comm/job.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/shares.h"
#include "distributed/collectives/collectives.h"
#include "distributed/replicas.h"

static bool has_rows_of_its_own(GradientOwner owner) {
  return owner.split.partition || (owner.feeds_split && owner.is_own);
}

static int64_t loss_copies(void) { return job_is_solo() ? job_launched_size() : job_world()->active_count; }

static Tensor *mean_over_ranks(Tensor *grad) {
  static const char NAME[] = "the gradient of a whole batch";
  before_split_collective();
  Tensor *mean = grad->sparse ? sparse_over_ranks(job_world(), NAME, grad, REDUCE_OP_MEAN)
                              : OP(_reduce_collective, grad, job_world()->id, NAME, REDUCE_OP_MEAN, modes.grad_enabled);
  mean->sources = FROM_WHOLE_BATCH;
  return mean;
}

static Tensor *to_script(Tensor *grad, GradientOwner owner) {
  SplitMode placement = modes.placement;
  modes.placement = IN_SPLIT_RULE;
  Tensor *seen =
      has_rows_of_its_own(owner) ? mark_split(OP(div, grad, loss_copies()), owner.split) : mean_over_ranks(grad);
  modes.placement = placement;
  return seen;
}

static Tensor *from_script(Tensor *grad, GradientOwner owner) {
  SplitMode placement = modes.placement;
  modes.placement = IN_SPLIT_RULE;
  grad = owner.split.partition ? aligned_operand(grad, owner.split) : gather_operand(grad);
  grad = has_rows_of_its_own(owner) ? OP(mul, grad, loss_copies()) : grad;
  modes.placement = placement;
  return grad;
}

static bool is_reduced_later(const Tensor *leaf) {
  Replica *replica = replica_of(leaf);
  if (!replica || replica->kind != REPLICA_PARAMETER) {
    return false;
  }
  REQUIRE(replica->list->group->size == job_launched_size(),
          "%s is wrapped on a group of %d ranks, but its batch is split over all %d; wrap the model without a group, "
          "or give it this rank's rows with data.share(x)",
          replica->name, replica->list->group->size, job_launched_size());
  replica->holds_part = true;
  return true;
}

static bool holds_part(const Tensor *leaf) {
  const Replica *replica = parameter_replica(leaf);
  return replica && replica->holds_part && replica->is_unreduced && leaf->grad && !is_split(leaf->grad);
}

// The gradient stays unreduced, which does no harm: the mean of equal values is that value.
static Tensor *whole_gradient(Tensor *leaf) {
  Replica *replica = parameter_replica(leaf);
  Tensor *part = leaf->grad;
  if (!holds_part(leaf)) {
    return part;
  }
  REQUIRE(!job_is_solo(),
          "inside dist.solo, that of %s is only this rank's part, as no_sync left it; read it on all ranks beforehand",
          replica->name);
  bool was_enabled = modes.grad_enabled;
  modes.grad_enabled = part->requires_grad;
  Tensor *whole = to_script(part, (GradientOwner){.feeds_split = true});
  modes.grad_enabled = was_enabled;
  if (replica->list->is_reducing) {
    whole->storage->read_only = "it is a copy of a gradient that is on its way between ranks; return a new gradient "
                                "from that parameter's hook, or change it after backward";
    return whole;
  }
  if (part->sparse || part->requires_grad || !tensor_is_dense(part)) {
    ASSIGN(leaf->grad, whole);
  } else {
    tensor_begin_sync(part);
    run_copy(part, whole);
  }
  replica->holds_part = false;
  return leaf->grad;
}

static Tensor *held_gradient_command(Call *call) {
  add_result(call, value_from_boolean(holds_part(ARG(0))));
  add_result(call, ARG(0)->grad ? value_from_tensor(ARG(0)->grad) : NIL);
  return NULL;
}

COMMAND(held_gradient, "Tensor input",
        "Whether its grad is only this rank's part of a global batch's, and that grad as it is. It sends nothing.",
        held_gradient_command);

static Tensor *note_part_command(Call *call) {
  Replica *replica = parameter_replica(ARG(0));
  if (replica) {
    replica->holds_part = replica->is_unreduced = true;
  }
  return NULL;
}

COMMAND(note_gradient_part, "Tensor input", "Notes that its grad, from a checkpoint, is such a part.",
        note_part_command);

__attribute__((constructor)) static void install(void) {
  static const SplitGradients conversions = {to_script, from_script, is_reduced_later, whole_gradient};
  backward_set_split_gradients(&conversions);
}
