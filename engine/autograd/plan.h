// The first half of a pass: which nodes and leaves it will reach, and in what order.
#ifndef DDP_AUTOGRAD_PLAN_H
#define DDP_AUTOGRAD_PLAN_H

#include "autograd/graph.h"

// What has gone into the sum of a tensor's gradients.
typedef struct Terms {
  int count;
  bool is_widened; // The sum is float32 for now, and `dtype` at the end.
  DType dtype;
} Terms;

typedef struct NodeVisit {
  Tensor **grads;   // Owned: the sum so far for each output.
  Terms *terms;     // For each output.
  bool *needed;     // For each edge.
  int *targets;     // For each needed edge, the index of its node or leaf in the plan.
  bool runs;        // Some edge is needed.
  bool is_wanted;   // The caller asked for the gradient of one of its outputs.
  bool feeds_split; // Its results went into work on shares.
} NodeVisit;

typedef struct LeafVisit {
  Tensor *grad; // Owned: the sum so far.
  Terms terms;
  int waiting; // Edges that have yet to deliver.
  bool feeds_split;
} LeafVisit;

// It borrows the nodes and leaves: the root keeps them alive.
typedef struct Plan {
  Object object;
  Node **nodes; // Newest first, starting with the root.
  NodeVisit *node_visits;
  int node_count;
  Tensor **leaves;
  LeafVisit *leaf_visits;
  int leaf_count;
  Tensor **grads;
  Terms *terms;
  bool *needed;
  int *targets;
  int grad_count;
} Plan;

// Plans the way from `root` to the ends of `wanted`'s edges or, if it is NULL, to every leaf.
Plan *plan_new(Node *root, const Node *wanted);

#endif
