// The backward pass: the autograd engine.
//
// A pass first finds every node and leaf that it will reach, then runs the nodes newest first. A leaf is finished as
// soon as its last gradient has arrived. All progress lives in the BackwardPass, so it can return to its caller at a
// hook, a custom step or a region to replay, or when memory runs out, and go on later. Passes may nest.
#ifndef DDP_AUTOGRAD_BACKWARD_PASS_H
#define DDP_AUTOGRAD_BACKWARD_PASS_H

#include "autograd/graph.h"

typedef struct ddp_walk BackwardPass;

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
  bool (*awaits_siblings)(
      const Tensor *grad); // It is a deferred sum, which a later node's pass may compute on its way.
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

BackwardPass *backward_new(const ddp_walk_request *request);

// Returns true when done, and false when paused.
bool backward_run(BackwardPass *pass, ddp_pause *pause);

// While paused: what the callback is given, and its answer. Any of them may be NULL.
Tensor *backward_paused_gradient(const BackwardPass *pass, int position);
Tensor *backward_saved_tensor(const BackwardPass *pass, int position);
bool backward_needs_answer(const BackwardPass *pass, int position);
void backward_answer(BackwardPass *pass, Tensor *const *gradients);

// The gradient of the request's input, counted from 0, or NULL if none arrived.
Tensor *backward_result(const BackwardPass *pass, int input);

#endif
