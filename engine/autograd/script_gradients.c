#include "autograd/script_gradients.h"

Tensor *gradient_to_script(Tensor *grad, GradientOwner owner) {
  return grad && (owner.split.partition || owner.feeds_split) ? backward_helpers.split_gradients->to_script(grad, owner)
                                                              : grad;
}

Tensor *gradient_from_script(Tensor *grad, GradientOwner owner) {
  bool converts = owner.split.partition || owner.feeds_split || is_split(grad);
  return grad && converts ? backward_helpers.split_gradients->from_script(grad, owner) : grad;
}

GradientOwner leaf_owner(const Tensor *leaf, const LeafVisit *visit, const Form *form) {
  return (GradientOwner){form, gradient_split(leaf), visit->feeds_split, leaf->has_own_gradient};
}

GradientOwner current_leaf_owner(const BackwardPass *pass, const Form *form) {
  return leaf_owner(pass->plan->leaves[current_target(pass)], &pass->plan->leaf_visits[current_target(pass)], form);
}

GradientOwner current_node_owner(const BackwardPass *pass, const Form *form, Split split) {
  return (GradientOwner){form, split, current_visit(pass)->feeds_split, current_node(pass)->is_own};
}

void drop_shown(BackwardPass *pass) {
  while (pass->shown_count > 0) {
    release(pass->shown[--pass->shown_count]);
  }
}

void show_gradient(BackwardPass *pass, Tensor *grad, GradientOwner owner) {
  pass->shown = checked_realloc(pass->shown, (size_t)pass->shown_count + 1, sizeof(Tensor *));
  Tensor *shown = gradient_to_script(grad, owner);
  pass->shown[pass->shown_count++] = retain(shown);
}

void require_gradient_fits(const Tensor *grad, const Form *form, Split split, const char *source) {
  Form wanted = *form;
  if (split.partition) {
    wanted.shape[split.dim] = split.partition->size;
  }
  Tensor whole = whole_description(grad);
  REQUIRE(ints_equal(shape_of(&whole), form_shape(&wanted)) ||
              (!is_split(grad) && ints_equal(shape_of(grad), form_shape(form))),
          "%s has shape %s, but it is for a tensor of shape %s", source, ints_text(shape_of(&whole)),
          ints_text(form_shape(&wanted)));
  REQUIRE(dtype_is_real(grad->dtype), "%s is %s, but a gradient must be floating-point", source,
          dtype_name(grad->dtype));
}

void capture_gradients(BackwardPass *pass, const Node *node, const Tensor *leaf, Tensor *const *grads) {
  for (int i = 0; i < pass->wanted->edge_count; i++) {
    const Edge *edge = &pass->wanted->edges[i];
    if (edge->node == node && edge->leaf == leaf && !pass->results[i]) {
      GradientOwner owner =
          leaf ? current_leaf_owner(pass, &edge->form) : current_node_owner(pass, &edge->form, edge->split);
      pass->results[i] = retain(gradient_to_script(grads[edge->output], owner));
    }
  }
}
