// The tables of functions that higher layers hand to the backward pass.
#ifndef DDP_AUTOGRAD_BACKWARD_HELPERS_H
#define DDP_AUTOGRAD_BACKWARD_HELPERS_H

#include "autograd/graph.h"

// What a pass that adds to leaves will reach.
typedef struct BackwardPlan {
  Tensors leaves;
  Node *const *nodes; // In the order in which they will run.
  int node_count;
  bool create_graph;
} BackwardPlan;

// How the layer above follows the passes that add to leaves. All but `abandon` may fail, but not for lack of
// memory after they have sent anything: the pass would then call them again.
typedef struct BackwardObserver {
  Object *(*begin)(const BackwardPlan *plan);         // Returns its state, owned by the pool, or NULL to hear no more.
  void (*leaf_finished)(Object *state, Tensor *leaf); // Once for each leaf of the plan; `grad` may be NULL.
  void (*finish)(Object *state);
  void (*abandon)(Object *state); // The pass ends before `finish` has returned.
} BackwardObserver;

void backward_set_observer(const BackwardObserver *given);

// The differentiable arithmetic that a pass needs from the layer above.
typedef struct GradientArithmetic {
  Tensor *(*ones)(const Form *form);
  Tensor *(*zeros)(const Form *form);
  Tensor *(*conform)(Tensor *grad, const Form *form);         // Sums over broadcast dimensions, and converts.
  Tensor *(*add)(Tensor *sum, Tensor *grad, bool reuse);      // With `reuse` it may write into `sum`.
  Tensor *(*add_term)(Tensor *sum, Tensor *grad, bool reuse); // The same, but the result may be deferred.
  bool (*awaits_siblings)(const Tensor *grad);        // It is a deferred sum, which a later pass may compute too.
  Tensor *(*adopt)(Tensor *grad, const Tensor *leaf); // As the leaf's own: unshared, and laid out like it.
  Tensor *(*to_dense)(Tensor *grad);                  // Only leaves keep a sparse gradient.
} GradientArithmetic;

void backward_set_arithmetic(const GradientArithmetic *given);

// A tensor whose gradient a script sees or gives.
typedef struct GradientOwner {
  const Form *form;
  Split split;
  bool feeds_split; // It went into work on shares, in this pass.
  bool is_own;      // See Node.is_own.
} GradientOwner;

// Converts between the gradients that this rank's pass works with and those that one process would have.
typedef struct SplitGradients {
  Tensor *(*to_script)(Tensor *grad, GradientOwner owner);
  Tensor *(*from_script)(Tensor *grad, GradientOwner owner);
  bool (*is_reduced_later)(const Tensor *leaf); // Then its `grad` is left as this rank has it.
  Tensor *(*whole_gradient)(Tensor *leaf);      // Its `grad` as one process's: a collective if it is such a part.
} SplitGradients;

void backward_set_split_gradients(const SplitGradients *given);

// What a pass needs for sharded models (core/shard.h). Each may be called again after running out of memory.
typedef struct ShardedBackward {
  void (*gather_saved)(Node *node);                   // Before the turn of a node that has stand-ins.
  bool (*takes_gradient)(Tensor *leaf, Tensor *grad); // If so, the pass does not add it to the leaf. It may be NULL.
  bool (*sends_gradient)(const Tensor *leaf);         // Whether that may be a collective.
} ShardedBackward;

void backward_set_sharding(const ShardedBackward *given);

// Sees what each node gives its needed edges, and may fail. NULL for none.
typedef void StepInspector(const Node *node, Tensor *const *output_grads, Tensor *const *input_grads,
                           const bool *needed);
void backward_set_inspector(StepInspector *given);

typedef struct BackwardHelpers {
  const BackwardObserver *observer;
  const GradientArithmetic *arithmetic;
  const SplitGradients *split_gradients;
  const ShardedBackward *sharding;
  StepInspector *inspector;
} BackwardHelpers;

extern BackwardHelpers backward_helpers;

#endif
