// The state of a backward pass, for the files that run it.
#ifndef DDP_AUTOGRAD_PASS_STATE_H
#define DDP_AUTOGRAD_PASS_STATE_H

#include "autograd/backward_helpers.h"
#include "autograd/plan.h"

// Each stage changes the pass only after its last allocation, so it can be run again when memory ran out.
typedef enum Stage {
  STAGE_START,
  STAGE_NODE_HOOKS,
  STAGE_REPLAY,
  STAGE_NODE,
  STAGE_DELIVER,
  STAGE_LEAF_HOOKS,
  STAGE_LEAF,
  STAGE_FINISH,
  STAGE_DONE,
} Stage;

enum { MOST_POSTPONED = 8 };

typedef struct ddp_walk {
  Object object;
  Node *root;   // Its edges lead to the outputs.
  Node *wanted; // Its edges lead to the inputs; NULL in a pass that adds to the leaves.
  Plan *plan;
  bool retain_graph, create_graph;
  Stage stage;
  int at;             // The current node.
  int edge;           // Its edge that is being delivered.
  Hook *hook;         // The next hook of the current node or leaf.
  Tensor **delivered; // Owned: the current node's gradient for each edge.
  int delivered_count;
  Tensor **shown; // Owned: the gradients that the caller is paused for, as one process would have them.
  int shown_count;
  Tensor **results;
  int postponed[MOST_POSTPONED]; // Leaves whose gradients await siblings, since node `postponed_at`.
  int postponed_count, postponed_at;
  Object *observed;
} BackwardPass;

static inline Node *current_node(const BackwardPass *pass) { return pass->plan->nodes[pass->at]; }
static inline NodeVisit *current_visit(const BackwardPass *pass) { return &pass->plan->node_visits[pass->at]; }
static inline int current_target(const BackwardPass *pass) { return current_visit(pass)->targets[pass->edge]; }

#endif
