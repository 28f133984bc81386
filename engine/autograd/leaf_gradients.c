#include "autograd/leaf_gradients.h"

#include <string.h>

#include "autograd/script_gradients.h"

enum { MOST_NODES_POSTPONED = 32 };

static bool is_converted_for_script(const Tensor *leaf, const LeafVisit *visit) {
  return gradient_split(leaf).partition ||
         (visit->feeds_split && !backward_helpers.split_gradients->is_reduced_later(leaf));
}

static void add_to_leaf(const BackwardPass *pass, Tensor *leaf, const LeafVisit *visit) {
  Form form = form_of(leaf); // It may have been converted since forward.
  Split split = gradient_split(leaf);
  Tensor *grad = visit->grad ? backward_helpers.arithmetic->conform(visit->grad, &form) : NULL;
  if ((backward_helpers.sharding && backward_helpers.sharding->takes_gradient(leaf, grad)) || !grad) {
    return;
  }
  if (is_converted_for_script(leaf, visit)) {
    grad = gradient_to_script(grad, leaf_owner(leaf, visit, &form));
  }
  if (leaf->grad) {
    ASSIGN(leaf->grad,
           backward_helpers.arithmetic->add(leaf->grad, grad, !pass->create_graph && !leaf->grad->requires_grad));
  } else if (is_shard(leaf)) {
    Tensor whole = whole_description(leaf);
    ASSIGN(leaf->grad, backward_helpers.arithmetic->adopt(grad, &whole));
  } else {
    ASSIGN(leaf->grad, backward_helpers.arithmetic->adopt(grad, leaf));
  }
  split_assign(&leaf->grad->split, split);
}

static void store_leaf(BackwardPass *pass, int target) {
  Tensor *leaf = pass->plan->leaves[target];
  LeafVisit *visit = &pass->plan->leaf_visits[target];
  size_t mark = pool_mark();
  if (pass->wanted) {
    capture_gradients(pass, NULL, leaf, &visit->grad);
  } else {
    add_to_leaf(pass, leaf, visit);
  }
  ASSIGN(visit->grad, NULL);
  pool_drain(mark);
  if (pass->observed) {
    backward_helpers.observer->leaf_finished(pass->observed, leaf);
  }
}

// Ranks may differ in what they defer, so nothing that communicates is postponed, or overtakes what is.
static bool can_postpone(const BackwardPass *pass, int target) {
  const Tensor *leaf = pass->plan->leaves[target];
  const LeafVisit *visit = &pass->plan->leaf_visits[target];
  return !pass->wanted && visit->grad && backward_helpers.arithmetic->awaits_siblings(visit->grad) &&
         pass->postponed_count < MOST_POSTPONED && !is_converted_for_script(leaf, visit) &&
         !(backward_helpers.sharding && backward_helpers.sharding->sends_gradient(leaf));
}

void store_postponed(BackwardPass *pass, bool stores_all) {
  while (pass->postponed_count > 0 && (stores_all || !backward_helpers.arithmetic->awaits_siblings(
                                                         pass->plan->leaf_visits[pass->postponed[0]].grad))) {
    store_leaf(pass, pass->postponed[0]);
    memmove(pass->postponed, pass->postponed + 1, (size_t)--pass->postponed_count * sizeof *pass->postponed);
  }
}

bool ends_postponement(const BackwardPass *pass) {
  const Node *node = current_node(pass);
  return node->hooks || !node->run || node->is_collective || node->has_stand_ins ||
         pass->at - pass->postponed_at > MOST_NODES_POSTPONED;
}

void finish_leaf(BackwardPass *pass) {
  int target = current_target(pass);
  if (can_postpone(pass, target)) {
    pass->postponed_at = pass->postponed_count ? pass->postponed_at : pass->at;
    pass->postponed[pass->postponed_count++] = target;
  } else {
    store_postponed(pass, is_converted_for_script(pass->plan->leaves[target], &pass->plan->leaf_visits[target]));
    store_leaf(pass, target);
  }
  pass->edge++;
  pass->stage = STAGE_DELIVER;
}
