#include "autograd/graph.h"

#include <stdlib.h>
#include <string.h>

#include "autograd/callbacks.h"
#include "core/profile.h"

const SavedTensorHooks *saved_tensor_hooks;

Form form_of(const Tensor *tensor) {
  Form form = {.ndim = tensor->ndim, .dtype = tensor->dtype, .device = tensor->device};
  memcpy(form.shape, tensor->shape, sizeof form.shape);
  if (is_shard(tensor)) {
    form.shape[tensor->split.dim] = tensor->split.partition->size;
  }
  return form;
}

static void node_destroy(void *self) {
  Node *node = self;
  for (int i = 0; i < node->edge_count; i++) {
    release(node->edges[i].node);
    release(node->edges[i].leaf);
    release(node->edges[i].split.partition);
  }
  for (int i = 0; node->outputs && i < node->output_count; i++) {
    release(node->outputs[i].split.partition);
  }
  node_free_saved(node);
  release(node->hooks);
  release(node->loss_count);
  if (node->callback) {
    callback_retire(node->callback);
  }
  object_free(node);
}

static uint64_t last_number;

GraphAge graph_age(void) { return (GraphAge){last_number, tensor_last_id()}; }

Node *node_new(const char *name, int edge_count, int saved_count, size_t payload_bytes) {
  size_t bytes = sizeof(Node) + (size_t)edge_count * sizeof(Edge) + (size_t)saved_count * sizeof(Saved);
  Node *node = object_new(bytes + payload_bytes, node_destroy);
  node->name = name;
  node->subject = modes.subject;
  node->site = current_call_site();
  node->origin = profile_origin;
  node->number = ++last_number;
  node->is_on_shares = is_in_split_rule();
  node->edge_count = edge_count;
  node->saved_count = saved_count;
  node->edges = (Edge *)(node + 1);
  node->saved = (Saved *)(node->edges + edge_count);
  node->payload = node->saved + saved_count;
  return node;
}

const char *node_label(const Node *node) {
  bool is_from_script = node->subject && strcmp(node->subject, "backward") != 0 && strcmp(node->subject, "grad") != 0;
  return is_from_script && !node->callback ? node->subject : node->name;
}

void node_connect(Node *node, int edge, Tensor *input) {
  if (!input) {
    return;
  }
  Edge *connected = &node->edges[edge];
  connected->form = form_of(input);
  split_assign(&connected->split, gradient_split(input));
  if (input->node && input->node->is_bypassed) {
    const Edge *further = &input->node->edges[0];
    connected->node = retain(further->node);
    connected->output = further->output;
    connected->leaf = retain(further->leaf);
    connected->form.dtype = further->form.dtype;
  } else if (input->node) {
    connected->node = retain(input->node);
    connected->output = input->output;
    connected->form.dtype = input->node->takes_float32 ? DTYPE_FLOAT32 : input->dtype;
  } else if (input->requires_grad) {
    connected->leaf = retain(input);
  }
}

// What is computed from results of the whole batch alone is one too.
static bool follows_whole_batch(const Node *node) {
  bool found = false;
  for (const Edge *edge = node->edges; edge < node->edges + node->edge_count; edge++) {
    if (edge->leaf || (edge->node && !edge->node->is_whole_batch)) {
      return false;
    }
    found |= edge->node != NULL;
  }
  return found;
}

void node_add_output(Node *node, Tensor *tensor) {
  int output = node->output_count++;
  node->is_whole_batch |= output == 0 && !node->is_collective && follows_whole_batch(node);
  if (node->outputs) {
    node->outputs[output].form = form_of(tensor);
    split_assign(&node->outputs[output].split, gradient_split(tensor));
  }
  if (dtype_is_real(tensor->dtype)) {
    ASSIGN(tensor->node, node);
    tensor->output = output;
    tensor->requires_grad = true;
  }
}

static Tensor *alias_with_history(const Tensor *tensor, Node *node, int output) {
  Tensor *alias = tensor_alias(tensor);
  alias->is_number = tensor->is_number;
  alias->sources = tensor->sources;
  alias->split = (Split){retain(tensor->split.partition), tensor->split.dim};
  alias->node = retain(node);
  alias->output = output;
  alias->requires_grad = node != NULL;
  return alias;
}

void saved_move_to(Saved *saved, Storage *storage) {
  Tensor *moved = alias_with_history(saved->tensor, saved->tensor->node, saved->tensor->output);
  tensor_move_to(moved, storage);
  saved->storage->saved_count--;
  storage->saved_count++;
  ASSIGN(saved->tensor, moved);
  ASSIGN(saved->storage, storage);
  saved->version = storage->version;
}

void node_save(Node *node, int slot, Tensor *tensor) {
  if (!tensor) {
    return;
  }
  bool is_output = tensor->node == node;
  // An alias keeps the present history: one that is rewritten in place could lead back to this node.
  bool keeps_history = tensor->is_number || (tensor->requires_grad && !tensor->node);
  Tensor *kept = keeps_history ? tensor : alias_with_history(tensor, is_output ? NULL : tensor->node, tensor->output);
  node->saved[slot] = (Saved){
      .tensor = retain(kept),
      .storage = retain(tensor->storage),
      .version = tensor->storage->version,
      .output = is_output ? tensor->output : -1,
      .is_set = true,
  };
  tensor->storage->saved_count++;
  // What backward itself saves stays, since it may record other nodes on a rank with an empty share.
  if (gathered_of(tensor->storage) && !keeps_history && modes.placement != IGNORING_SPLITS) {
    node->saved[slot].stand_in = retain(gathered_stand_in(tensor->storage));
    node->has_stand_ins = true;
    saved_move_to(&node->saved[slot], node->saved[slot].stand_in);
  }
  if (saved_tensor_hooks) {
    saved_tensor_hooks->note(node, slot);
  }
}

Tensor *node_saved(Node *node, int slot) {
  if (slot >= node->saved_count || !node->saved[slot].is_set) {
    return NULL;
  }
  const Saved *saved = &node->saved[slot];
  if (saved->region) {
    Tensor *activation = saved_tensor_hooks->fetch(saved);
    return !modes.grad_enabled  ? activation
           : saved->output >= 0 ? alias_with_history(activation, node, saved->output)
                                : alias_with_history(activation, saved->history, saved->history_output);
  }
  REQUIRE(saved->tensor,
          "an earlier backward has already freed what %s saved. If a tensor such as a hidden state is kept between "
          "steps, detach or reset it; to go through one graph twice, pass { retain_graph = true }",
          node_label(node));
  const Storage *storage = saved->tensor->storage;
  REQUIRE(storage == saved->storage, "%s needs a %s tensor that has since been converted or moved", node_label(node),
          tensor_text(saved->tensor));
  REQUIRE(storage->version == saved->version,
          "%s needs its %s (%s), which %s has since changed in place; change a clone, or change it after backward",
          node_label(node), saved->output < 0 ? "input" : "result", tensor_text(saved->tensor),
          storage->changed_by ? storage->changed_by : "the engine");
  bool needs_history = saved->output >= 0 && modes.grad_enabled;
  return needs_history ? alias_with_history(saved->tensor, node, saved->output) : saved->tensor;
}

void saved_drop_tensor(Saved *saved) {
  if (saved->storage) {
    saved->storage->saved_count--;
  }
  ASSIGN(saved->tensor, NULL);
  ASSIGN(saved->storage, NULL);
  ASSIGN(saved->stand_in, NULL);
}

void node_free_saved(Node *node) {
  for (int slot = 0; slot < node->saved_count; slot++) {
    saved_drop_tensor(&node->saved[slot]);
    if (node->saved[slot].region) {
      saved_tensor_hooks->drop(&node->saved[slot]);
    }
  }
}

static void mark_own_leaf(Tensor *leaf, GraphAge since) {
  leaf->has_own_gradient |= !leaf->is_parameter && !(leaf->sources == FROM_WHOLE_BATCH) && leaf->id > since.tensor;
}

// Returns whether its inputs are to be marked too.
static bool marks_own_node(Node *node, GraphAge since) {
  bool marks = node && !node->is_own && !node->is_on_shares && !node->is_collective && node->number > since.node;
  return marks && (node->is_own = true) && !node->cuts_share;
}

void graph_mark_own(Tensor *tensor, GraphAge since) {
  if (!tensor->node && tensor->requires_grad) {
    mark_own_leaf(tensor, since);
  }
  typedef struct Waiting {
    const Node *node;
    struct Waiting *next;
  } Waiting;
  Waiting first = {tensor->node, NULL};
  for (Waiting *at = marks_own_node(tensor->node, since) ? &first : NULL; at; at = at->next) {
    for (const Edge *edge = at->node->edges; edge < at->node->edges + at->node->edge_count; edge++) {
      if (edge->leaf) {
        mark_own_leaf(edge->leaf, since);
      } else if (marks_own_node(edge->node, since)) {
        Waiting *added = pool_allocate(1, sizeof *added);
        *added = (Waiting){edge->node, at->next};
        at->next = added;
      }
    }
  }
}

static void hook_destroy(void *self) {
  Hook *hook = self;
  callback_retire(hook->callback);
  release(hook->split.partition);
  release(hook->next);
  free(hook);
}

// Returns the link that holds this callback's hook, or else the end of the list.
static Hook **find_hook(Tensor *tensor, int64_t callback) {
  Hook **link = tensor->node ? &tensor->node->hooks : &tensor->hooks;
  while (*link && (*link)->callback != callback) {
    link = &(*link)->next;
  }
  return link;
}

void graph_add_hook(Tensor *tensor, int64_t callback) {
  REQUIRE(tensor->requires_grad, "this tensor does not require a gradient, so the hook would never run");
  Hook *hook = object_new(sizeof *hook, hook_destroy);
  hook->callback = callback;
  split_assign(&hook->split, gradient_split(tensor));
  hook->output = tensor->node ? tensor->output : 0;
  *find_hook(tensor, callback) = retain(hook);
}

void graph_remove_hook(Tensor *tensor, int64_t callback) {
  Hook **link = find_hook(tensor, callback);
  if (*link) {
    ASSIGN(*link, (*link)->next);
  }
}
