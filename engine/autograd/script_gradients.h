// The gradients that a script sees or gives during a backward pass, which are as one process would have them.
#ifndef DDP_AUTOGRAD_SCRIPT_GRADIENTS_H
#define DDP_AUTOGRAD_SCRIPT_GRADIENTS_H

#include "autograd/pass_state.h"

Tensor *gradient_to_script(Tensor *grad, GradientOwner owner);
Tensor *gradient_from_script(Tensor *grad, GradientOwner owner);
GradientOwner leaf_owner(const Tensor *leaf, const LeafVisit *visit, const Form *form);
GradientOwner current_leaf_owner(const BackwardPass *pass, const Form *form);
GradientOwner current_node_owner(const BackwardPass *pass, const Form *form, Split split);
void drop_shown(BackwardPass *pass);
void show_gradient(BackwardPass *pass, Tensor *grad, GradientOwner owner);
void require_gradient_fits(const Tensor *grad, const Form *form, Split split, const char *source);

// Keeps the gradients that the caller asked for, of a node or of a leaf.
void capture_gradients(BackwardPass *pass, const Node *node, const Tensor *leaf, Tensor *const *grads);

#endif
