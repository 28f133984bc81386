#include "dispatch/record.h"

#include <string.h>

#include "autograd/backward_pass.h"
#include "core/deferral.h"
#include "dispatch/kernel_calls.h"

// A node's payload. Each tensor argument has an edge; a fused operator saves them all, before its own slots.
typedef struct Record {
  const Operator *op;
  Device device;
  int arg_count;
  int first_slot;
  int first_edge[DDP_MAX_ARGUMENTS + 1];
  Value args[]; // The items of their lists follow.
} Record;

static const Record *record_of(const Backward *back) { return back->step->node->payload; }

// Returns -1 for an argument that was nil.
static int edge_of(const Backward *back, int arg, int item) {
  int edge = back->first_edge[arg] + item;
  return edge < back->first_edge[arg + 1] ? edge : -1;
}

Tensor *saved(const Backward *back, int slot) {
  return node_saved(back->step->node, record_of(back)->first_slot + slot);
}

Tensor *saved_item(const Backward *back, int arg, int item) {
  int edge = edge_of(back, arg, item);
  return edge < 0 ? NULL : node_saved(back->step->node, edge);
}

Tensor *saved_arg(const Backward *back, int arg) { return saved_item(back, arg, 0); }

bool needs_item(const Backward *back, int arg, int item) {
  int edge = edge_of(back, arg, item);
  return edge >= 0 && back->step->needed[edge];
}

const Form *item_form(const Backward *back, int arg, int item) {
  return &back->step->node->edges[back->first_edge[arg] + item].form;
}

void give_item(const Backward *back, int arg, int item, Tensor *grad) {
  if (needs_item(back, arg, item)) {
    back->step->input_grads[edge_of(back, arg, item)] = grad;
  }
}

// Runs the reference form again on `inputs`, one for each edge.
static void replay_reference(Call *call, const Record *record, Tensor **inputs) {
  call->op = record->op;
  call->device = record->device;
  call->arg_count = record->arg_count;
  call->recording = true;
  call->split = (Split){0};
  for (int arg = 0; arg < record->arg_count; arg++) {
    call->args[arg] = record->args[arg];
    if (call->args[arg].kind == DDP_TENSOR) {
      call->args[arg].tensor = inputs[record->first_edge[arg]];
    } else if (call->args[arg].kind == DDP_TENSORS) {
      call->args[arg].tensors = inputs + record->first_edge[arg];
    }
  }
  call_run(call, record->op->composite);
}

// A backward kernel leaves no graph, so under create_graph the gradient comes from the reference form.
static void differentiate_reference(const Step *step, const Record *record, bool create_graph) {
  Node *node = step->node;
  Tensor **inputs = pool_allocate((size_t)node->edge_count, sizeof(Tensor *));
  Tensor **wanted = pool_allocate((size_t)node->edge_count, sizeof(Tensor *));
  Tensor **outputs = pool_allocate((size_t)node->output_count, sizeof(Tensor *));
  Tensor **grads = pool_allocate((size_t)node->output_count, sizeof(Tensor *));
  ddp_walk_request request = {outputs, grads, 0, wanted, 0, .retain_graph = true, .create_graph = create_graph};
  for (int e = 0; e < node->edge_count; e++) {
    inputs[e] = node_saved(node, e);
    // An alias for each edge keeps apart inputs that are one tensor, or depend on each other.
    if (step->needed[e]) {
      inputs[e] = wanted[request.input_count++] = OP(_alias, inputs[e]);
    }
  }
  Call call;
  replay_reference(&call, record, inputs);
  for (int r = 0, output = 0; r < call.result_count; r++) {
    Tensors results = tensors_in(&call.results[r]);
    for (int i = 0; i < results.count && output < node->output_count; i++, output++) {
      if (step->output_grads[output] && results.at[i]->requires_grad) {
        outputs[request.output_count] = results.at[i];
        grads[request.output_count++] = step->output_grads[output];
      }
    }
  }
  BackwardPass *pass = backward_new(&request);
  ddp_pause pause;
  backward_run(pass, &pause);
  for (int e = 0, input = 0; e < node->edge_count; e++) {
    step->input_grads[e] = step->needed[e] ? backward_result(pass, input++) : NULL;
  }
}

static void run_backward(const Step *step) {
  const Record *record = step->node->payload;
  for (int i = 0; i < step->node->output_count && !(record->op->flags & (OP_TAKES_DEFERRED | OP_TAKES_DEFERRED_GRAD));
       i++) {
    if (step->output_grads[i]) {
      storage_fill(step->output_grads[i]->storage);
    }
  }
  if (record->op->composite && modes.grad_enabled) {
    differentiate_reference(step, record, true);
  } else {
    modes.takes_deferred = record->op->flags & OP_TAKES_DEFERRED;
    record->op->backward(
        &(Backward){record->args, step->output_grads[0], step->output_grads, step, record->first_edge});
    modes.takes_deferred = false;
  }
}

// Like a backward kernel, it gives every input that needs one a gradient.
static void run_reference_backward(const Step *step) {
  bool create_graph = modes.grad_enabled;
  modes.grad_enabled = true;
  differentiate_reference(step, step->node->payload, create_graph);
  modes.grad_enabled = create_graph;
  for (int e = 0; e < step->node->edge_count; e++) {
    const Form *form = &step->node->edges[e].form;
    if (step->needed[e] && !step->input_grads[e]) {
      step->input_grads[e] = new_zeros(form_shape(form), form->dtype, form->device);
    }
  }
}

static void keep_arguments(Node *node, const Call *call) {
  Record *record = node->payload;
  int64_t *items = (int64_t *)(record->args + call->arg_count);
  int edge = 0;
  for (int arg = 0; arg < call->arg_count; arg++) {
    Value kept = call->args[arg];
    Tensors tensors = tensors_in(&call->args[arg]);
    for (int i = 0; i < tensors.count; i++, edge++) {
      node_connect(node, edge, tensors.at[i]);
      if (edge < record->first_slot) {
        node_save(node, edge, tensors.at[i]);
      }
    }
    if (kept.kind == DDP_INTEGERS && kept.count) {
      kept.integers = memcpy(items, kept.integers, (size_t)kept.count * sizeof *items);
      items += kept.count;
    } else if (kept.kind == DDP_TEXT) {
      kept.text = intern(kept.text);
    } else if (kept.kind == DDP_TENSOR || kept.kind == DDP_TENSORS) {
      kept.tensor = NULL;
    }
    record->args[arg] = kept;
    record->first_edge[arg + 1] = edge;
  }
}

// A result that others hold, such as an argument handed back, must not be given a new history.
static void separate_results(Call *call) {
  for (int r = 0; r < call->result_count && !(call->op->flags & OP_IN_PLACE); r++) {
    for (int arg = 0; arg < call->arg_count && call->results[r].kind == DDP_TENSOR; arg++) {
      if (call->args[arg].kind == DDP_TENSOR && call->args[arg].tensor == call->results[r].tensor) {
        call->results[r].tensor = tensor_alias(call->results[r].tensor);
      }
    }
  }
}

static void record_node(Call *call, void (*run)(const Step *step)) {
  int edges = 0;
  size_t bytes = sizeof(Record) + (size_t)call->arg_count * sizeof(Value);
  for (int arg = 0; arg < call->arg_count; arg++) {
    edges += tensors_in(&call->args[arg]).count;
    bytes += call->args[arg].kind == DDP_INTEGERS ? (size_t)call->args[arg].count * sizeof(int64_t) : 0;
  }
  int first_slot = call->op->composite ? edges : 0;
  Node *node = node_new(call->op->name, edges, first_slot + call->saved_count, bytes);
  node->run = run;
  node->is_collective = call->op->flags & OP_COLLECTIVE;
  Record *record = node->payload;
  record->op = call->op;
  record->device = call->device;
  record->arg_count = call->arg_count;
  record->first_slot = first_slot;
  keep_arguments(node, call);
  separate_results(call);
  for (int r = 0; r < call->result_count; r++) {
    Tensors results = tensors_in(&call->results[r]);
    for (int i = 0; i < results.count; i++) {
      node_add_output(node, results.at[i]);
    }
  }
  for (int slot = 0; slot < call->saved_count; slot++) {
    node_save(node, first_slot + slot, call->saved[slot]);
  }
}

void record_call(Call *call) { record_node(call, run_backward); }
void record_reference_call(Call *call) { record_node(call, run_reference_backward); }
