#include "distributed/sharding/scope.h"

#include <string.h>

#include "autograd/recompute_regions.h"
#include "core/random.h"
#include "dispatch/placement/rules.h"

static ShardScope scope;

// Backward runs a function again outside the model's method that first ran it.
ShardScope shard_scope(void) { return scope == SCOPE_SCRIPT && region_open_run ? SCOPE_MODEL : scope; }

static Tensor *set_scope_command(Call *call) {
  static const char *const NAMES[] = {"script", "model", "reset", "update"};
  add_result(call, value_from_text(NAMES[scope]));
  scope = (ShardScope)call->args[0].integer;
  return NULL;
}

COMMAND(set_shard_scope, "{script|model|reset|update} scope", "Says who calls operators, and returns who did.",
        set_scope_command);

static bool is_among(const Operator *op, const Operator *const *list) {
  while (*list && *list != op) {
    list++;
  }
  return *list != NULL;
}

#define IS_AMONG(op, ...) is_among(op, (const Operator *const[]){__VA_ARGS__, NULL})

// It looks at a shard's description, its gradient or its memory as a whole, and never at single elements.
static bool is_bookkeeping(const Call *call) {
  const Operator *op = call->op;
  if (IS_AMONG(op, OP_NAMED(_dist_split), OP_NAMED(_require_all)) || (op == OP_NAMED(_share) && call->recording)) {
    return false;
  }
  return op->split == split_ignores || IS_AMONG(op, OP_NAMED(detach), OP_NAMED(_make_parameter), OP_NAMED(_set_data_));
}

static bool is_reduction(const Operator *op) {
  return IS_AMONG(op, OP_NAMED(sum), OP_NAMED(mean), OP_NAMED(norm), OP_NAMED(amax), OP_NAMED(amin), OP_NAMED(max),
                  OP_NAMED(min), OP_NAMED(any), OP_NAMED(all), OP_NAMED(var), OP_NAMED(std));
}

// For a batch of the rank's own, each rank draws all the values for itself.
static bool draws_own_values(const Operator *op) {
  return (op == OP_NAMED(dropout) || strstr(op->signature, "Generator")) && random_draws_own(false);
}

static bool has_other_tensors(const Call *call, bool counts_ordinary) {
  for (int arg = 0; arg < call->arg_count; arg++) {
    Tensors tensors = tensors_in(&call->args[arg]);
    for (int i = 0; i < tensors.count; i++) {
      const Tensor *tensor = tensors.at[i];
      bool is_harmless = is_shard(tensor) || tensor->is_number || (!counts_ordinary && !is_split(tensor));
      if (!is_harmless) {
        return true;
      }
    }
  }
  return false;
}

bool stays_on_shares(const Call *call) {
  const Operator *op = call->op;
  bool follows_input = op->split == split_like_input, is_pointwise = follows_input || op->split == split_pointwise;
  if (is_bookkeeping(call) || (follows_input && !is_shard(ARG(0)) && !gathered_of(ARG(0)->storage))) {
    return true;
  }
  if ((call->recording && (op->composite || op->backward)) || shard_scope() == SCOPE_RESET || call->sparse_arg >= 0) {
    return false;
  }
  if (op->flags & OP_IN_PLACE) {
    return is_pointwise && is_shard(ARG(0));
  }
  if (shard_scope() == SCOPE_MODEL || !(is_pointwise || is_reduction(op)) || (follows_input && !is_shard(ARG(0)))) {
    return false;
  }
  bool is_update = shard_scope() == SCOPE_UPDATE;
  return (follows_input || !has_other_tensors(call, !is_update)) && (is_update || !draws_own_values(op));
}
