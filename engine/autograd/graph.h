// The autograd graph: nodes, their edges to inputs, and the tensors they saved.
//
// References point only from results to inputs, so a graph is freed with its last result. Nodes are numbered as
// they are made, and an input's node is always older than its consumer: descending number is a valid backward
// order, the same on every rank that ran the same forward.
#ifndef DDP_AUTOGRAD_GRAPH_H
#define DDP_AUTOGRAD_GRAPH_H

#include "core/shard.h"

typedef struct Node Node;

// What a gradient must look like.
typedef struct Form {
  int64_t shape[MAX_DIMS];
  int ndim;
  DType dtype;
  Device device;
} Form;

// Leads to an output of an older node, to a leaf, or, for an input that takes no gradient, nowhere.
typedef struct Edge {
  Node *node;
  int output;
  Tensor *leaf;
  Form form;
  Split split; // Owned.
} Edge;

typedef struct Saved {
  Tensor *tensor;   // NULL once backward has freed it.
  Storage *storage; // What `version` belongs to: a parameter can be given another.
  uint64_t version;
  int output; // Which of the node's own outputs it is, or -1. Those are kept without history, to avoid a cycle.
  bool is_set;
  Storage *stand_in; // Owned. Of a gathered shard: its `storage`, except during the node's turn (core/shard.h).

  // In place of the tensor, where it is recomputed (autograd/recompute_regions.h). Both pointers are owned.
  struct Region *region;
  int position;
  Node *history;
  int history_output;
} Saved;

// A function of the caller's that sees, and may replace, the gradient of one output or leaf.
typedef struct Hook {
  Object object;
  int64_t callback;
  int output;
  Split split; // Owned.
  struct Hook *next;
} Hook;

// One node's turn in a backward pass.
typedef struct Step {
  Node *node;
  Tensor *const *output_grads; // NULL where none arrived.
  const bool *needed;          // For each edge.
  Tensor **input_grads;        // For each edge, to be filled with borrowed tensors.
  bool retains_graph;          // If not, what the node saved is freed after this turn.
} Step;

struct Node {
  Object object;
  const char *name;
  const char *subject; // What the user called, or NULL.
  const char *site;    // The script line, where one was set.
  int64_t origin;      // The script's call that made it, for the profiler.
  uint64_t number;
  void (*run)(const Step *step); // NULL if the caller computes the gradient, through `callback`.
  int64_t callback;
  bool is_collective;  // It runs even when no gradient arrives, because other ranks wait for it.
  bool is_whole_batch; // Every rank holds the same result, made from all ranks' inputs.
  bool is_on_shares;   // A split rule recorded it.
  bool is_own;         // Its results are this rank's own rows, although a split tensor was made of them.
  bool cuts_share;     // It took this rank's rows of a tensor that every rank holds whole.
  bool syncs_world;    // Other ranks may reach wrapped parameters through theirs, so a pass with it syncs gradients.
  bool takes_float32;  // It narrowed a float32 tensor, so its gradient need not be rounded on the way there.
  bool is_bypassed;    // It would only hand its gradient on, so its consumers take over its one edge.
  bool has_stand_ins;  // See Saved.stand_in.
  Object *loss_count;  // Owned. Of a loss that is a mean over this rank's elements (ops/loss/loss_counts.h).
  int edge_count, output_count, saved_count;
  Edge *edges;
  Saved *saved;
  Edge *outputs; // Of a node with a callback. Only their forms and splits are set.
  Hook *hooks;
  bool has_freed_hooks;
  int plan_index; // Its place in the plan that is being made, if that has it there.
  void *payload;  // For `run`; freed with the node.
};

static inline Ints form_shape(const Form *form) { return (Ints){form->shape, form->ndim}; }
static inline bool edge_is_connected(const Edge *edge) { return edge->node || edge->leaf; }

// A shard's gradient is that of its whole.
static inline void prefetch_record(const void *record, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += 64) {
    __builtin_prefetch((const char *)record + offset, 1);
  }
}

// As much as most nodes have, since its own size is not at hand yet.
static inline void prefetch_node(const Node *node) {
  prefetch_record(node, sizeof(Node) + 2 * (sizeof(Edge) + sizeof(Saved)) + 64);
}

Form form_of(const Tensor *tensor);
static inline Split gradient_split(const Tensor *tensor) { return is_shard(tensor) ? (Split){0} : tensor->split; }

Node *node_new(const char *name, int edge_count, int saved_count, size_t payload_bytes);

// Its name for messages: what the user called, rather than the internal operator that did the work.
const char *node_label(const Node *node);

// `input` may be NULL. Its node must be older than this one.
void node_connect(Node *node, int edge, Tensor *input);

// Makes `tensor` the node's next output, if its dtype can carry a gradient.
void node_add_output(Node *node, Tensor *tensor);

// Keeps `tensor`, which may be NULL, for backward. For one of the node's outputs, call node_add_output first.
void node_save(Node *node, int slot, Tensor *tensor);

// Returns what was saved, or fails if it was freed or changed in place since.
Tensor *node_saved(Node *node, int slot);
void node_free_saved(Node *node);
void saved_drop_tensor(Saved *saved);

// Moves what a slot with a stand-in holds to a whole that was gathered again, or back to the stand-in.
void saved_move_to(Saved *saved, Storage *storage);

// Tells the nodes and leaves that are made later from those that exist. Zeros are older than all.
typedef struct GraphAge {
  uint64_t node, tensor;
} GraphAge;

GraphAge graph_age(void);

// For a tensor that has become a share: marks it, and all that it was computed from since `since`, as this rank's own.
// That stops at parameters, at the results of split rules, and at a whole that a share was cut from.
void graph_mark_own(Tensor *tensor, GraphAge since);

// How recomputation takes saved tensors away from their nodes and brings them back. NULL until it is first used.
typedef struct SavedTensorHooks {
  void (*note)(Node *node, int slot);   // After each save.
  Tensor *(*fetch)(const Saved *saved); // These two are for a slot that has a region.
  void (*drop)(Saved *saved);
} SavedTensorHooks;

extern const SavedTensorHooks *saved_tensor_hooks;

void graph_add_hook(Tensor *tensor, int64_t callback);
void graph_remove_hook(Tensor *tensor, int64_t callback);

#endif
