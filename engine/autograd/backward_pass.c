#include "autograd/backward_pass.h"

#include <stdlib.h>

#include "autograd/leaf_gradients.h"
#include "autograd/recompute_regions.h"
#include "autograd/script_gradients.h"
#include "core/interrupt.h"
#include "core/profile.h"

static void backward_destroy(void *self) {
  BackwardPass *pass = self;
  drop_shown(pass);
  free(pass->shown);
  region_awaited = NULL;
  if (pass->observed) {
    backward_helpers.observer->abandon(pass->observed);
  }
  for (int i = 0; i < pass->delivered_count; i++) {
    release(pass->delivered[i]);
  }
  for (int i = 0; pass->results && i < pass->wanted->edge_count; i++) {
    release(pass->results[i]);
  }
  free(pass->delivered);
  free(pass->results);
  release(pass->observed);
  release(pass->hook);
  release(pass->plan);
  release(pass->wanted);
  release(pass->root);
  free(pass);
}

static Node *node_leading_to(Tensor *const *tensors, int count, const char *role) {
  Node *node = node_new("backward", count, 0, 0);
  for (int i = 0; i < count; i++) {
    REQUIRE(tensors[i]->requires_grad,
            "%s (%s) does not require a gradient: it was not computed from one that does, or was under no_grad",
            count == 1 ? pool_format("the %s", role) : pool_format("%s %d", role, i + 1), tensor_text(tensors[i]));
    node_connect(node, i, tensors[i]);
  }
  return node;
}

static Tensor *first_gradient(Tensor *given, const Tensor *output) {
  Form form = form_of(output);
  GradientOwner owner = {&form, gradient_split(output), false, false};
  if (given) {
    require_gradient_fits(given, &form, owner.split, "the gradient");
    return gradient_from_script(given, owner);
  }
  Tensor whole = whole_description(output);
  REQUIRE(whole.numel == 1, "the output is %s, not a single value; reduce it with sum or mean, or pass its gradient",
          tensor_text(&whole));
  return gradient_from_script(backward_helpers.arithmetic->ones(&form), owner);
}

// Every rank differentiates such a result, so a collective on the way adds up one gradient for each. Dividing by their
// number would suit an input of the rank's own but not one that all ranks hold, and nothing tells the two apart.
static void refuse_whole_batch_outputs(const ddp_walk_request *request, const Plan *plan) {
  bool is_whole_batch = false;
  for (int i = 0; i < request->output_count; i++) {
    is_whole_batch |= !request->gradients[i] && request->outputs[i]->node && request->outputs[i]->node->is_whole_batch;
  }
  for (int i = 0; is_whole_batch && i < plan->node_count; i++) {
    REQUIRE(!(plan->nodes[i]->is_collective && plan->node_visits[i].runs),
            "the output is a result of all ranks' batches, so it would count once for each rank; differentiate this "
            "rank's own :sum(), or give grad_outputs, which are added up over the ranks");
  }
}

BackwardPass *backward_new(const ddp_walk_request *request) {
  BackwardPass *pass = object_new(sizeof *pass, backward_destroy);
  pass->retain_graph = request->retain_graph;
  pass->create_graph = request->create_graph;
  pass->root = retain(node_leading_to(request->outputs, request->output_count, "output"));
  if (request->input_count) {
    pass->wanted = retain(node_leading_to(request->inputs, request->input_count, "input"));
    pass->results = checked_calloc((size_t)request->input_count, sizeof(Tensor *));
  }
  pass->plan = retain(plan_new(pass->root, pass->wanted));
  if (pass->wanted) {
    refuse_whole_batch_outputs(request, pass->plan);
  }
  int most_edges = 0;
  for (int i = 0; i < pass->plan->node_count; i++) {
    most_edges = pass->plan->nodes[i]->edge_count > most_edges ? pass->plan->nodes[i]->edge_count : most_edges;
  }
  pass->delivered = checked_calloc((size_t)most_edges, sizeof(Tensor *));
  pass->delivered_count = most_edges;
  Modes outer = modes;
  modes.grad_enabled = request->create_graph;
  modes.placement = IGNORING_SPLITS;
  for (int i = 0; i < request->output_count; i++) {
    pass->delivered[i] = retain(first_gradient(request->gradients[i], request->outputs[i]));
  }
  modes = outer;
  return pass;
}

static void start(BackwardPass *pass) {
  const Plan *plan = pass->plan;
  if (backward_helpers.observer && !pass->wanted) {
    BackwardPlan reach = {{plan->leaves, plan->leaf_count}, plan->nodes + 1, plan->node_count - 1, pass->create_graph};
    pass->observed = retain(backward_helpers.observer->begin(&reach));
  }
  pass->stage = STAGE_DELIVER;
}

static Tensor **hooked_gradient(const BackwardPass *pass) {
  return pass->stage == STAGE_LEAF_HOOKS ? &pass->plan->leaf_visits[current_target(pass)].grad
                                         : &current_visit(pass)->grads[pass->hook->output];
}

static GradientOwner hooked_owner(const BackwardPass *pass, const Form *form) {
  return pass->stage == STAGE_LEAF_HOOKS ? current_leaf_owner(pass, form)
                                         : current_node_owner(pass, form, pass->hook->split);
}

static bool pauses_at_hook(BackwardPass *pass, Stage next, ddp_pause *pause) {
  while (pass->hook && !*hooked_gradient(pass)) {
    ASSIGN(pass->hook, pass->hook->next);
  }
  if (!pass->hook) {
    pass->stage = next;
    return false;
  }
  Form form = form_of(*hooked_gradient(pass));
  show_gradient(pass, *hooked_gradient(pass), hooked_owner(pass, &form));
  *pause = (ddp_pause){.callback = pass->hook->callback, .gradient_count = 1, .answer_count = 1};
  return true;
}

static void leave_node(BackwardPass *pass, Tensor *const *input_grads) {
  Node *node = current_node(pass);
  NodeVisit *visit = current_visit(pass);
  if (backward_helpers.inspector && input_grads) {
    backward_helpers.inspector(node, visit->grads, input_grads, visit->needed);
  }
  for (int e = 0; input_grads && e < node->edge_count; e++) {
    pass->delivered[e] = visit->needed[e] ? retain(input_grads[e]) : NULL;
  }
  for (int i = 0; i < node->output_count; i++) {
    ASSIGN(visit->grads[i], NULL);
  }
  if (input_grads && !pass->retain_graph) {
    node_free_saved(node);
    // A hook that refers to its own tensor would otherwise keep the graph, and itself, for ever.
    node->has_freed_hooks |= node->hooks != NULL;
    ASSIGN(node->hooks, NULL);
  } else {
    region_forget(node);
    for (int slot = 0; node->has_stand_ins && slot < node->saved_count; slot++) {
      if (node->saved[slot].stand_in) {
        saved_move_to(&node->saved[slot], node->saved[slot].stand_in);
      }
    }
  }
  pass->edge = 0;
  pass->stage = STAGE_DELIVER;
}

// Whether a gradient has arrived does not count: ranks may differ in that, and a replay may call collectives.
static bool pauses_for_replay(BackwardPass *pass, ddp_pause *pause) {
  Region *region = current_visit(pass)->runs ? region_missing_for(current_node(pass)) : NULL;
  if (!region) {
    pass->stage = STAGE_NODE;
    return false;
  }
  region_awaited = region;
  *pause = (ddp_pause){.callback = region->callback};
  return true;
}

static bool pauses_at_node(BackwardPass *pass, ddp_pause *pause) {
  Node *node = current_node(pass);
  NodeVisit *visit = current_visit(pass);
  if (visit->is_wanted) {
    capture_gradients(pass, node, NULL, visit->grads);
  }
  if (node->has_stand_ins && visit->runs) {
    backward_helpers.sharding->gather_saved(node);
  }
  bool has_work = node->is_collective;
  for (int i = 0; i < node->output_count; i++) {
    has_work |= visit->grads[i] != NULL;
    if (visit->grads[i] && visit->grads[i]->sparse) {
      ASSIGN(visit->grads[i], backward_helpers.arithmetic->to_dense(visit->grads[i]));
    }
  }
  if (!visit->runs || !has_work) {
    leave_node(pass, NULL);
    return false;
  }
  REQUIRE(!node->has_freed_hooks,
          "an earlier backward has already freed the hooks on the result of %s; to go through one graph twice, pass "
          "{ retain_graph = true }",
          node_label(node));
  if (node->run) {
    Tensor *few[8] = {NULL};
    Tensor **input_grads = node->edge_count <= 8 ? few : pool_allocate((size_t)node->edge_count, sizeof(Tensor *));
    node->run(&(Step){node, visit->grads, visit->needed, input_grads, pass->retain_graph});
    leave_node(pass, input_grads);
    return false;
  }
  for (int i = pass->shown_count; i < node->output_count; i++) {
    const Edge *output = &node->outputs[i];
    if (!visit->grads[i] && dtype_is_real(output->form.dtype)) {
      visit->grads[i] = retain(backward_helpers.arithmetic->zeros(&output->form));
    }
    show_gradient(pass, visit->grads[i], current_node_owner(pass, &output->form, output->split));
  }
  *pause = (ddp_pause){node->callback, node->output_count, node->edge_count};
  return true;
}

// Which term can be overwritten depends on what is deferred. The result's layout must not, as it orders later sums.
static void accumulate(const BackwardPass *pass, Tensor **sum, Tensor *grad) {
  if (!*sum) {
    *sum = retain(grad);
    return;
  }
  bool reuses_sum = !pass->create_graph && tensor_is_exclusive(*sum);
  bool reuses_grad = !pass->create_graph && !reuses_sum && tensor_is_exclusive(grad) &&
                     ((*sum)->sparse || tensor_same_layout(grad, *sum) || tensor_repeats_elements(*sum));
  ASSIGN(*sum, reuses_grad ? backward_helpers.arithmetic->add_term(grad, *sum, true)
                           : backward_helpers.arithmetic->add_term(*sum, grad, reuses_sum));
}

// A 16-bit sum of many gradients would stop growing, as for a weight that a loop uses at every step. A residual
// connection has too few to pay for the conversions.
enum { MOST_16_BIT_TERMS = 4 };

static void add_term(const BackwardPass *pass, Tensor **sum, Terms *terms, Tensor *grad, Form form) {
  DType dtype = form.dtype, wide = dtype_for_arithmetic(dtype);
  if (terms->is_widened || (wide != dtype && terms->count >= MOST_16_BIT_TERMS && !(*sum)->sparse)) {
    form.dtype = wide;
    Tensor *widened = backward_helpers.arithmetic->conform(*sum, &form);
    ASSIGN(*sum, widened);
    *terms = (Terms){terms->count, true, dtype};
  }
  accumulate(pass, sum, backward_helpers.arithmetic->conform(grad, &form));
  terms->count++;
}

static void round_sum(Tensor **sum, Terms *terms) {
  if (terms->is_widened) {
    Form form = form_of(*sum);
    form.dtype = terms->dtype;
    ASSIGN(*sum, backward_helpers.arithmetic->conform(*sum, &form));
    terms->is_widened = false;
  }
}

// Forward wrote the records, and has since pushed them out of the cache. What a node saved is fetched a turn after it.
static void prefetch_coming_nodes(const Plan *plan, int at) {
  if (at + 2 < plan->node_count) {
    prefetch_node(plan->nodes[at + 2]);
    const Node *next = plan->nodes[at + 1];
    for (int slot = 0; slot < next->saved_count && slot < 8; slot++) {
      if (next->saved[slot].tensor) {
        prefetch_record(next->saved[slot].tensor, sizeof(Tensor));
        prefetch_record(next->saved[slot].storage, sizeof(Storage));
      }
    }
  }
}

static void deliver(BackwardPass *pass) {
  Plan *plan = pass->plan;
  const Node *node = current_node(pass);
  while (pass->edge < node->edge_count && !current_visit(pass)->needed[pass->edge]) {
    pass->edge++;
  }
  if (pass->edge == node->edge_count) {
    bool is_last = ++pass->at == plan->node_count;
    prefetch_coming_nodes(plan, pass->at);
    ASSIGN(pass->hook, is_last ? NULL : current_node(pass)->hooks);
    pass->stage = is_last ? STAGE_FINISH : STAGE_NODE_HOOKS;
    return;
  }
  const Edge *edge = &node->edges[pass->edge];
  int target = current_target(pass);
  if (pass->delivered[pass->edge]) {
    Tensor **sum = edge->leaf ? &plan->leaf_visits[target].grad : &plan->node_visits[target].grads[edge->output];
    Terms *terms = edge->leaf ? &plan->leaf_visits[target].terms : &plan->node_visits[target].terms[edge->output];
    add_term(pass, sum, terms, pass->delivered[pass->edge], edge->form);
    ASSIGN(pass->delivered[pass->edge], NULL);
  }
  if (edge->leaf && --plan->leaf_visits[target].waiting == 0) {
    ASSIGN(pass->hook, edge->leaf->hooks);
    pass->stage = STAGE_LEAF_HOOKS;
  } else {
    pass->edge++;
  }
}

static void finish(BackwardPass *pass) {
  store_postponed(pass, true);
  if (pass->observed) {
    backward_helpers.observer->finish(pass->observed);
    ASSIGN(pass->observed, NULL);
  }
  pass->stage = STAGE_DONE;
}

static bool advance_or_pause(BackwardPass *pass, ddp_pause *pause) {
  switch (pass->stage) {
  case STAGE_NODE_HOOKS:
    REQUIRE(!interrupt_is_pending(), "interrupted");
    store_postponed(pass, pass->postponed_count > 0 && ends_postponement(pass));
    for (int i = 0; i < current_node(pass)->output_count; i++) {
      round_sum(&current_visit(pass)->grads[i], &current_visit(pass)->terms[i]);
    }
    return pauses_at_hook(pass, STAGE_REPLAY, pause);
  case STAGE_REPLAY:
    return pauses_for_replay(pass, pause);
  case STAGE_NODE:
    return pauses_at_node(pass, pause);
  case STAGE_LEAF_HOOKS: {
    LeafVisit *visit = &pass->plan->leaf_visits[current_target(pass)];
    store_postponed(pass, pass->hook != NULL);
    round_sum(&visit->grad, &visit->terms);
    return pauses_at_hook(pass, STAGE_LEAF, pause);
  }
  case STAGE_START:
    start(pass);
    return false;
  case STAGE_DELIVER:
    deliver(pass);
    return false;
  case STAGE_LEAF:
    finish_leaf(pass);
    return false;
  default:
    finish(pass);
    return false;
  }
}

// A node's time, and that of adding up what it gave, go to the call that made the node.
static bool advance_profiled(BackwardPass *pass, ddp_pause *pause) {
  ProfileLabel label = {.kind = DDP_PROFILE_BACKWARD, .site = current_call_site()};
  if (pass->stage == STAGE_NODE || (pass->stage == STAGE_DELIVER && pass->at > 0)) {
    const Node *node = current_node(pass);
    label.name = node->name;
    label.site = node->site;
    profile_recall(node->origin, &label);
    label.kind = DDP_PROFILE_BACKWARD;
    label.part = pass->stage == STAGE_NODE ? node->name : "add up gradients";
  } else if (pass->stage == STAGE_LEAF) {
    label.name = "store gradients";
  } else if (pass->stage == STAGE_START || pass->stage == STAGE_FINISH) {
    label.name = "average gradients";
  } else {
    return advance_or_pause(pass, pause);
  }
  profile_enter(label, pass->stage != STAGE_NODE);
  bool paused = advance_or_pause(pass, pause);
  profile_await_devices();
  return paused;
}

bool backward_run(BackwardPass *pass, ddp_pause *pause) {
  Modes outer = modes;
  modes.grad_enabled = pass->create_graph;
  modes.placement = IGNORING_SPLITS;
  size_t mark = pool_mark();
  bool paused = false;
  while (!paused && pass->stage != STAGE_DONE) {
    paused = profile_is_on() ? advance_profiled(pass, pause) : advance_or_pause(pass, pause);
    pool_drain(mark);
  }
  modes = outer;
  return !paused;
}

Tensor *backward_paused_gradient(const BackwardPass *pass, int position) { return pass->shown[position]; }

Tensor *backward_saved_tensor(const BackwardPass *pass, int position) {
  return node_saved(current_node(pass), position);
}

bool backward_needs_answer(const BackwardPass *pass, int position) {
  return pass->stage != STAGE_NODE || current_visit(pass)->needed[position];
}

static void answer_for_node(BackwardPass *pass, Tensor *const *gradients) {
  const Node *node = current_node(pass);
  const NodeVisit *visit = current_visit(pass);
  Tensor **converted = pool_allocate((size_t)node->edge_count, sizeof(Tensor *));
  for (int e = 0; e < node->edge_count; e++) {
    const Edge *edge = &node->edges[e];
    if (gradients[e] && visit->needed[e]) {
      require_gradient_fits(gradients[e], &edge->form, edge->split,
                            pool_format("gradient %d of %s", e + 1, node->name));
      // A function of this rank's own rows gives this rank's part of every gradient, also of a parameter's.
      converted[e] = gradient_from_script(gradients[e], current_node_owner(pass, &edge->form, edge->split));
    }
  }
  leave_node(pass, converted);
}

static void answer_for_hook(BackwardPass *pass, Tensor *answer) {
  Tensor **grad = hooked_gradient(pass);
  Form form = form_of(*grad);
  GradientOwner owner = hooked_owner(pass, &form);
  // A hook that returns nothing may still have changed what it was shown.
  answer = answer || pass->shown[0] == *grad ? answer : pass->shown[0];
  if (answer) {
    require_gradient_fits(answer, &form, owner.split, "the gradient that a hook returned");
    ASSIGN(*grad, backward_helpers.arithmetic->conform(gradient_from_script(answer, owner), &form));
  }
  ASSIGN(pass->hook, pass->hook->next);
}

void backward_answer(BackwardPass *pass, Tensor *const *gradients) {
  Modes outer = modes;
  modes.grad_enabled = pass->create_graph;
  modes.placement = IGNORING_SPLITS;
  if (pass->stage == STAGE_NODE) {
    answer_for_node(pass, gradients);
  } else if (pass->stage != STAGE_REPLAY) {
    answer_for_hook(pass, gradients[0]);
  }
  drop_shown(pass);
  modes = outer;
}

Tensor *backward_result(const BackwardPass *pass, int input) { return pass->results[input]; }
