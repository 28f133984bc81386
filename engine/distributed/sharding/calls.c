// Operators that are given shards, or views of gathered ones.
//
// A call either stays on the shares (scope.h), or its shards are replaced by their wholes. A view of a whole keeps the
// gathered storage, so a change in place through it is found after the call, and this rank's part is written back.
#include "comm/job.h"
#include "dispatch/autocast.h"
#include "dispatch/dispatch.h"
#include "dispatch/execute.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/linked_copies.h"
#include "dispatch/placement/rules.h"
#include "dispatch/view_tracking.h"
#include "distributed/replicas.h"
#include "distributed/sharding/changes.h"
#include "distributed/sharding/gather.h"
#include "distributed/sharding/scope.h"
#include "distributed/sharding/transfers.h"

typedef void Proceed(Call *call, bool from_script);

// A deferred result would keep a whole of more than this alive.
enum { LARGEST_DEFERRED_SOURCE = 64 << 10 };

// ---- The arguments ----

typedef struct Operands {
  Tensor ***at;
  int count;
} Operands;

// Where each tensor argument lies, so that it can be replaced. Lists are copied for that.
static Operands operands_of(Call *call) {
  size_t most = 0;
  for (int arg = 0; arg < call->arg_count; arg++) {
    most += (size_t)tensors_in(&call->args[arg]).count;
  }
  Operands operands = {(Tensor ***)pool_allocate(most, sizeof(Tensor **)), 0};
  for (Value *value = call->args; value < call->args + call->arg_count; value++) {
    if (value->kind == DDP_TENSOR) {
      operands.at[operands.count++] = &value->tensor;
    } else if (value->kind == DDP_TENSORS) {
      Tensor **items = (Tensor **)pool_allocate((size_t)value->count, sizeof(Tensor *));
      for (int i = 0; i < value->count; i++) {
        items[i] = value->tensors[i];
        operands.at[operands.count++] = &items[i];
      }
      value->tensors = items;
    }
  }
  return operands;
}

static void hand_gradient_on(const Step *step) { step->input_grads[0] = step->output_grads[0]; }

// Gives a new tensor the place of `original` in the graph.
static Tensor *standing_for(Tensor *tensor, Tensor *original, bool is_bypassed) {
  tensor->is_parameter = original->is_parameter && is_bypassed;
  tensor->is_unrecorded_view = original->requires_grad && !modes.grad_enabled;
  if (original->requires_grad && modes.grad_enabled) {
    Node *node = node_new("gather", 1, 0, 0);
    node->run = hand_gradient_on;
    node_connect(node, 0, original);
    node_add_output(node, tensor);
    node->is_bypassed = is_bypassed;
  }
  return tensor;
}

// Under autocast the shares are converted instead of the whole, of which the graph would keep the copy.
static DType dtype_to_gather(const Call *call, bool from_script, const Tensor *tensor) {
  bool narrows = from_script && call->sparse_arg < 0 && autocast_is_on && (call->op->flags & OP_AUTOCAST_BFLOAT16);
  return narrows && dtype_is_real(tensor->dtype) && tensor->dtype != DTYPE_FLOAT64 ? DTYPE_BFLOAT16 : tensor->dtype;
}

// The same window on a converted whole, which can be gathered again too.
static Tensor *converted_view(Tensor *view, DType dtype) {
  Tensor *whole = gathered_new(gathered_of(view->storage)->shard, dtype);
  run_copy(tensor_window(whole, INTS(whole->numel), INTS(1), 0),
           tensor_over(view->storage, 0, INTS(whole->numel), view->dtype));
  int64_t offset = ((char *)view->data - (char *)view->storage->data) / dtype_size(view->dtype);
  Tensor *converted = standing_for(tensor_window(whole, shape_of(view), strides_of(view), offset), view, true);
  converted->is_parameter = false;
  return converted;
}

static void replace_by_wholes(const Call *call, bool from_script, Operands operands) {
  WantedWhole *wanted = pool_allocate((size_t)operands.count, sizeof *wanted);
  int count = 0;
  for (int i = 0; i < operands.count; i++) {
    Tensor *tensor = *operands.at[i];
    DType dtype = dtype_to_gather(call, from_script, tensor);
    if (is_shard(tensor) && tensor->device == DEVICE_META) {
      *operands.at[i] = standing_for(gather_copy(tensor), tensor, true);
    } else if (is_shard(tensor)) {
      wanted[count++] = (WantedWhole){tensor, dtype, NULL};
    } else if (gathered_of(tensor->storage) && dtype != tensor->dtype) {
      *operands.at[i] = converted_view(tensor, dtype);
    }
  }
  if (count > 0) {
    gather_for_operator(wanted, count);
  }
  for (int i = 0, next = 0; i < operands.count; i++) {
    if (is_shard(*operands.at[i])) {
      *operands.at[i] = standing_for(tensor_alias(wanted[next++].whole), *operands.at[i], true);
    }
  }
}

// ---- Changes to a whole ----

// A change to the whole outdates the shard (core/storage.h). That must not last if the call fails.
static void keep_shard_current(void *shard_storage) {
  Storage *storage = shard_storage;
  storage->linked_count = storage->linked->count;
}

static void write_back(const Call *call, Storage *storage, ChangeCheck check) {
  Gathered *gathered = gathered_of(storage);
  if (storage->version == gathered->version) {
    return;
  }
  Tensor *shard = gathered->shard;
  Array layout = shard_layout(&shard->array, shard->split.dim, shard->split.partition->size);
  Tensor *flat = tensor_over(storage, 0, INTS(array_numel(&layout)), gathered->dtype);
  Tensor *whole = tensor_window(flat, (Ints){layout.shape, layout.ndim}, (Ints){layout.stride, layout.ndim}, 0);
  storage_wait(storage);
  if (check == CHANGE_DIFFERS) {
    broadcast_tensor(job_world(), "a change of parameters", flat, ROOT_FIRST_ACTIVE);
  } else if (check == CHANGE_UNCHECKED) {
    note_shard_change(call, shard);
  }
  tensor_begin_change(shard);
  run_copy(shard, own_window(whole, shard->split));
  gathered->version = storage->version;
  storage->linked_count = storage->linked->count;
}

// ---- Running ----

static void run_on_wholes(Call *call, bool from_script, Proceed *proceed, ChangeCheck check) {
  Tensor *first = call->args[0].kind == DDP_TENSOR ? ARG(0) : NULL;
  bool changes_first = first && (call->op->flags & OP_IN_PLACE);
  if (changes_first) {
    view_check_change(first);
    REQUIRE(!call->recording || !gathered_of(first->storage),
            "cannot change a view of a sharded tensor in place while gradients are recorded; do it inside ddp.no_grad");
  }
  Operands operands = operands_of(call);
  replace_by_wholes(call, from_script, operands);
  Tensor *first_whole = is_shard(first) ? ARG(0) : NULL;
  Storage **storages = (Storage **)pool_allocate((size_t)operands.count, sizeof(Storage *));
  int count = 0;
  int64_t bytes = 0;
  for (int i = 0; i < operands.count; i++) {
    Storage *storage = (*operands.at[i])->storage;
    if (gathered_of(storage)) {
      storages[count++] = pool_adopt(retain(storage));
      bytes += storage->bytes;
      pool_defer(keep_shard_current, gathered_of(storage)->shard->storage);
    }
  }
  Storage *changed = changes_first && gathered_of(ARG(0)->storage) ? ARG(0)->storage : NULL;
  if (changed && check == CHANGE_UNCHECKED) {
    check = compare_change(call, gathered_of(changed)->shard);
  }
  proceed(call, from_script);
  if (bytes > LARGEST_DEFERRED_SOURCE) {
    fill_all(call->results, call->result_count);
  }
  for (int i = 0; i < count; i++) {
    write_back(call, storages[i], storages[i] == changed ? check : CHANGE_UNCHECKED);
  }
  if (first_whole && changes_first && first_whole->node) {
    ASSIGN(first->node, first_whole->node);
    first->output = first_whole->output;
    first->requires_grad = true;
  }
  if (first_whole && call->result_count > 0 && call->results[0].kind == DDP_TENSOR &&
      call->results[0].tensor == first_whole) {
    call->results[0].tensor = first;
  }
}

static void run_on_shards(Call *call, bool from_script, Proceed *proceed) {
  const Operator *op = call->op;
  bool changes_shard = (op->flags & OP_IN_PLACE) && op->split != split_ignores && is_shard(ARG(0));
  ChangeCheck check = changes_shard && op != OP_NAMED(_set_data_) ? compare_change(call, ARG(0)) : CHANGE_UNCHECKED;
  if (check == CHANGE_DIFFERS) {
    run_on_wholes(call, from_script, proceed, check);
    return;
  }
  uint64_t last_older = tensor_last_id();
  bool has_batch = false;
  uint8_t sources = 0;
  Operands operands = operands_of(call);
  for (int i = 0; i < operands.count; i++) {
    const Tensor *tensor = *operands.at[i];
    has_batch |= is_split(tensor) && !is_shard(tensor);
    sources |= is_shard(tensor) || tensor->is_parameter ? 0 : tensor->sources;
  }
  // Rules replace the arguments, and a call that runs out of memory must count once.
  Call given = *call;
  proceed(call, from_script);
  if (changes_shard && check == CHANGE_UNCHECKED && is_shard(given.args[0].tensor)) {
    note_shard_change(&given, given.args[0].tensor);
  }
  // As without sharding, a reduction of a parameter is no result of the whole batch.
  for (int r = 0; r < call->result_count && !has_batch && call->op != OP_NAMED(_share); r++) {
    if (call->results[r].kind == DDP_TENSOR && call->results[r].tensor->id > last_older) {
      call->results[r].tensor->sources = sources;
    }
  }
}

// A copy that shares no memory with a gathered storage, for a leaf to keep.
static Tensor *independent(Tensor *tensor) {
  if (is_shard(tensor)) {
    return link_leaf_copy(gather_copy(tensor), tensor);
  }
  if (!tensor || !gathered_of(tensor->storage)) {
    return tensor;
  }
  Tensor *copy = tensor_empty_like(tensor, tensor->dtype);
  run_copy(copy, tensor);
  return link_leaf_copy(copy, tensor);
}

// A gradient may be a shard only where backward knows how to add to it.
static void set_gradient(Call *call, Proceed *proceed) {
  Tensor *leaf = ARG(0), *grad = ARG(1);
  const Replica *replica = parameter_replica(leaf);
  if (!is_shard(grad) || !replica || !replica_scatters(replica) || replica->split.dim != grad->split.dim) {
    ARG(1) = is_shard(leaf) && !is_shard(grad) ? independent(whole_of(grad)) : independent(grad);
  }
  proceed(call, false);
}

static void run_sharded(Call *call, bool from_script, Proceed *proceed) {
  const Operator *op = call->op;
  if (op == OP_NAMED(_whole) && is_shard(ARG(0))) {
    modes.subject = intern(call->args[1].text);
    give_result(call, standing_for(gather_copy(ARG(0)), ARG(0), false));
    return;
  }
  if (op == OP_NAMED(_set_grad)) {
    set_gradient(call, proceed);
    return;
  }
  REQUIRE(op != OP_NAMED(_make_parameter) || is_shard(ARG(0)),
          "a view of a sharded parameter is a copy, so a parameter made of it would not be tied; to tie weights, "
          "assign one parameter to both fields, and otherwise give a clone");
  if (op == OP_NAMED(_set_data_) && !is_shard(ARG(0))) {
    ARG(1) = independent(ARG(1));
  }
  if (stays_on_shares(call)) {
    run_on_shards(call, from_script, proceed);
  } else {
    run_on_wholes(call, from_script, proceed, CHANGE_UNCHECKED);
  }
}

__attribute__((constructor)) static void install(void) { dispatch_sharded = run_sharded; }
