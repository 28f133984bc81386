#include "dispatch/dispatch.h"

#include "core/deferral.h"
#include "dispatch/autocast.h"
#include "dispatch/execute.h"
#include "dispatch/linked_copies.h"
#include "dispatch/placement/placement.h"
#include "dispatch/view_tracking.h"

static const char *argument_name(const Call *call, int arg, int item) {
  const char *name = signature_parameter_name(call->op, arg);
  return call->args[arg].kind == DDP_TENSORS ? pool_format("%s[%d]", name, item + 1) : name;
}

static bool follows_others(const Operator *op, const Tensor *tensor) {
  return tensor->device == DEVICE_CPU && (tensor->is_number || (tensor->ndim == 0 && (op->flags & OP_HOST_SCALARS)));
}

typedef struct Inputs {
  bool has_split, has_shard;
  uint8_t sources;
} Inputs;

// Brings the tensor arguments up to date, and finds the device and whether to record.
static Inputs inspect_tensors(Call *call, bool from_script) {
  const Operator *op = call->op;
  Inputs inputs = {0};
  int deciding_item = 0, deciding = -1;
  call->device = DEVICE_CPU;
  call->recording = false;
  call->sparse_arg = -1;
  call->split = (Split){0};
  for (int arg = 0; arg < call->arg_count; arg++) {
    Tensors tensors = tensors_in(&call->args[arg]);
    for (int i = 0; i < tensors.count; i++) {
      Tensor *tensor = tensors.at[i];
      if (tensor->storage->pending && !((op->flags & OP_TAKES_DEFERRED) && storage_deferral(tensor->storage))) {
        storage_wait(tensor->storage);
      }
      view_refresh(tensor);
      if (from_script && may_be_outdated(tensor)) {
        check_argument_links(call, arg, tensor);
      }
      inputs.has_split |= is_split(tensor);
      inputs.has_shard |= is_shard(tensor) || (from_script && gathered_of(tensor->storage));
      inputs.sources |= tensor->is_parameter ? 0 : tensor->sources;
      call->sparse_arg = call->sparse_arg < 0 && tensor->sparse ? arg : call->sparse_arg;
      call->recording |= tensor->requires_grad && modes.grad_enabled;
      if (deciding < 0 && !follows_others(op, tensor)) {
        deciding = arg;
        deciding_item = i;
        call->device = tensor->device;
      }
      REQUIRE(tensor->device == call->device || follows_others(op, tensor) || (op->flags & OP_ANY_DEVICES),
              "%s is on %s, but %s is on %s; move one of them with :to(device)",
              argument_name(call, deciding, deciding_item), device_name(call->device), argument_name(call, arg, i),
              device_name(tensor->device));
    }
  }
  int position = signature_device_position(op);
  if (position >= 0 && is_given(call->args[position])) {
    backend_for((Device)call->args[position].integer);
    call->device = deciding < 0 ? (Device)call->args[position].integer : call->device;
  }
  return inputs;
}

static void note_sources(const Call *call, uint8_t sources) {
  for (int r = 0; r < call->result_count; r++) {
    Tensors results = tensors_in(&call->results[r]);
    for (int i = 0; i < results.count; i++) {
      Tensor *result = results.at[i];
      result->sources |= sources;
      if (result->base && (call->op->flags & OP_IN_PLACE)) {
        result->base->sources |= sources;
      }
    }
  }
}

static inline void run_inspected(Call *call, bool from_script, Inputs inputs) {
  const Operator *op = call->op;
  if (from_script && call->sparse_arg < 0 && autocast_applies_to(op)) {
    autocast_arguments(call);
  }
  if (op->flags & OP_COMMAND) {
    modes.placement = IGNORING_SPLITS;
  }
  const Tensor *reshaped = from_script && (op->flags & OP_RESHAPES) ? call->args[0].tensor : NULL;
  Value first = call->arg_count > 0 ? call->args[0] : NIL;
  uint64_t last_older = storage_last_id();
  if (inputs.has_split && modes.placement == ON_WHOLE) {
    execute_on_split(call);
  } else {
    execute_call(call);
    if (inputs.sources && from_script) {
      note_sources(call, inputs.sources);
    }
  }
  const Tensor *result = call->result_count > 0 && call->results[0].kind == DDP_TENSOR ? call->results[0].tensor : NULL;
  if (from_script && result && result->storage->channels_last.channels && result->storage->id > last_older) {
    note_script_layout(result, &first);
  }
  if (reshaped) {
    link_forced_copy(result, reshaped);
  }
}

void (*dispatch_sharded)(Call *call, bool from_script, void (*proceed)(Call *call, bool from_script));

static void run_with_new_arguments(Call *call, bool from_script) {
  Modes outer = modes;
  run_inspected(call, from_script, inspect_tensors(call, from_script));
  modes = outer;
}

void dispatch(Call *call, const Operator *op, const Value *args, int count, bool from_script) {
  Modes outer = modes;
  modes.subject = outer.subject ? outer.subject : op->name;
  modes.takes_deferred = false;
  ListRoom room;
  call->op = op;
  call->arg_count = signature_bind(op, args, count, from_script, call->args, &room);
  Inputs inputs = inspect_tensors(call, from_script);
  if (inputs.has_shard && modes.placement == ON_WHOLE && !(op->flags & OP_COMMAND)) {
    dispatch_sharded(call, from_script, run_with_new_arguments);
  } else {
    run_inspected(call, from_script, inputs);
  }
  modes = outer;
}

// Frees a call's temporaries. Lists and texts among its results live in the pool, so such a call keeps them.
static void keep_only_results(const Call *call, size_t mark) {
  for (int r = 0; r < call->result_count; r++) {
    if (call->results[r].kind >= DDP_TEXT) {
      return;
    }
  }
  for (int r = 0; r < call->result_count; r++) {
    retain(call->results[r].kind == DDP_TENSOR ? call->results[r].tensor : NULL);
  }
  pool_drain(mark);
  for (int r = 0; r < call->result_count; r++) {
    if (call->results[r].kind == DDP_TENSOR) {
      pool_adopt(call->results[r].tensor);
    }
  }
}

Tensor *operator_call(const Operator *op, const Value *args, int count, Value *results) {
  size_t mark = pool_mark();
  Call call;
  dispatch(&call, op, args, count, false);
  if (!modes.takes_deferred) {
    fill_all(call.results, call.result_count);
  }
  keep_only_results(&call, mark);
  for (int r = 0; results && r < DDP_MAX_RESULTS; r++) {
    results[r] = r < call.result_count ? call.results[r] : NIL;
  }
  return call.result_count && call.results[0].kind == DDP_TENSOR ? call.results[0].tensor : NULL;
}

Tensor *operator_call_deferring(const Operator *op, const Value *args, int count) {
  size_t mark = pool_mark();
  Call call;
  dispatch(&call, op, args, count, false);
  keep_only_results(&call, mark);
  return call.results[0].tensor;
}
