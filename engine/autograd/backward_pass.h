// The backward walk.
//
// A walk first finds every node and leaf that it will reach, then runs the nodes newest first. A leaf is finished as
// soon as its last gradient has arrived. All progress lives in the Walk, so it can return to its caller at a hook, a
// custom step or a region to replay, or when memory runs out, and go on later. Walks may nest.
#ifndef DDP_AUTOGRAD_BACKWARD_PASS_H
#define DDP_AUTOGRAD_BACKWARD_PASS_H

#include "autograd/graph.h"

typedef struct ddp_walk Walk;

// What a walk that adds to leaves will reach.
typedef struct WalkPlan {
  Tensors leaves;
  Node *const *nodes; // In the order in which they will run.
  int node_count;
  bool create_graph;
} WalkPlan;

// How the layer above follows the walks that add to leaves. All but `abandon` may fail, but not for lack of
// memory after they have sent anything: the walk would then call them again.
typedef struct WalkObserver {
  Object *(*begin)(const WalkPlan *plan);             // Returns its state, owned by the pool, or NULL to hear no more.
  void (*leaf_finished)(Object *state, Tensor *leaf); // Once for each leaf of the plan; `grad` may be NULL.
  void (*finish)(Object *state);
  void (*abandon)(Object *state); // The walk ends before `finish` has returned.
} WalkObserver;

void walk_set_observer(const WalkObserver *given);

// The differentiable arithmetic that a walk needs from the layer above.
typedef struct GradientArithmetic {
  Tensor *(*ones)(const Form *form);
  Tensor *(*zeros)(const Form *form);
  Tensor *(*conform)(Tensor *grad, const Form *form);    // Sums over broadcast dimensions, and converts.
  Tensor *(*add)(Tensor *sum, Tensor *grad, bool reuse); // With `reuse` it may write into `sum`.
  Tensor *(*adopt)(Tensor *grad, const Tensor *leaf);    // As the leaf's own: unshared, and laid out like it.
  Tensor *(*to_dense)(Tensor *grad);                     // Only leaves keep a sparse gradient.
} GradientArithmetic;

void walk_set_arithmetic(const GradientArithmetic *given);

// Sees what each node gives its needed edges, and may fail. NULL for none.
typedef void StepInspector(const Node *node, Tensor *const *output_grads, Tensor *const *input_grads,
                           const bool *needed);
void walk_set_inspector(StepInspector *given);

Walk *walk_new(const ddp_walk_request *request);

// Returns true when done, and false when paused.
bool walk_run(Walk *walk, ddp_pause *pause);

// While paused: what the callback is given, and its answer. Any of them may be NULL.
Tensor *walk_paused_gradient(const Walk *walk, int position);
Tensor *walk_saved_tensor(const Walk *walk, int position);
void walk_answer(Walk *walk, Tensor *const *gradients);

// The gradient of the request's input, counted from 0, or NULL if none arrived.
Tensor *walk_result(const Walk *walk, int input);

#endif
