#include "dispatch/dispatch.h"

#include "dispatch/autocast.h"
#include "dispatch/fusion.h"
#include "dispatch/record.h"
#include "dispatch/view_tracking.h"

Tensor *(*dispatch_sparse)(Call *call, int arg);

static const char *argument_name(const Call *call, int arg, int item) {
  const char *name = signature_parameter_name(call->op, arg);
  return call->args[arg].kind == DDP_TENSORS ? pool_format("%s[%d]", name, item + 1) : name;
}

static bool follows_others(const Operator *op, const Tensor *tensor) {
  return tensor->device == DEVICE_CPU && (tensor->is_number || (tensor->ndim == 0 && (op->flags & OP_HOST_SCALARS)));
}

// Brings the tensor arguments up to date, and finds the device and whether to record. Returns the first sparse
// argument, or -1.
static int inspect_tensors(Call *call) {
  const Operator *op = call->op;
  int deciding_item = 0, deciding = -1, sparse = -1;
  call->device = DEVICE_CPU;
  call->recording = false;
  for (int arg = 0; arg < call->arg_count; arg++) {
    Tensors tensors = tensors_in(&call->args[arg]);
    for (int i = 0; i < tensors.count; i++) {
      Tensor *tensor = tensors.at[i];
      if (tensor->storage->pending && !((op->flags & OP_TAKES_DEFERRED) && storage_deferral(tensor->storage))) {
        storage_wait(tensor->storage);
      }
      view_refresh(tensor);
      sparse = sparse < 0 && tensor->sparse ? arg : sparse;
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
  return sparse;
}

static void fill_all(const Value *values, int count) {
  for (int position = 0; position < count; position++) {
    Tensors tensors = tensors_in(&values[position]);
    for (int i = 0; i < tensors.count; i++) {
      storage_fill(tensors.at[i]->storage);
    }
  }
}

static void run_primitive(Call *call) {
  const Operator *op = call->op;
  bool grad_enabled = modes.grad_enabled;
  Tensor *changed = op->flags & OP_IN_PLACE ? call->args[0].tensor : NULL;
  if (changed) {
    view_check_change(changed);
    tensor_begin_change(changed);
  }
  call->recording &= op->backward != NULL;
  modes.grad_enabled = false;
  call_run(call, op->forward);
  modes.grad_enabled = grad_enabled;
  if (call->recording) {
    record_call(call);
  }
  if (changed && call->recording) {
    view_note_change(changed);
  }
  for (int r = 0; !changed && r < call->result_count; r++) {
    Tensors results = tensors_in(&call->results[r]);
    for (int i = 0; i < results.count; i++) {
      if (op->flags & OP_VIEW) {
        view_link(results.at[i], call->args[0].tensor);
      } else if (call->recording) {
        results.at[i]->is_unrecorded_view = false;
      }
    }
  }
}

void dispatch(Call *call, const Operator *op, const Value *args, int count, bool from_script) {
  Modes outer = modes;
  modes.subject = outer.subject ? outer.subject : op->name;
  ListRoom room;
  call->op = op;
  call->arg_count = signature_bind(op, args, count, from_script, call->args, &room);
  int sparse = inspect_tensors(call);
  if (from_script && sparse < 0 && autocast_applies_to(op)) {
    autocast_arguments(call);
  }
  if (sparse >= 0 && !(op->flags & OP_SPARSE)) {
    fill_all(call->args, call->arg_count);
    call->results[0] = value_from_tensor(dispatch_sparse(call, sparse));
    call->result_count = 1;
  } else if (op->composite && (!op->forward || (op->is_fused && !op->is_fused(call)))) {
    call_run(call, op->composite);
  } else {
    run_primitive(call);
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
  fill_all(call.results, call.result_count);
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
