#include "autograd/backward_pass.h"

#include <stdlib.h>

#include "autograd/plan.h"
#include "autograd/recompute_regions.h"
#include "core/profile.h"

// Each stage changes the walk only after its last allocation, so it can be run again when memory ran out.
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

struct ddp_walk {
  Object object;
  Node *root;   // Its edges lead to the outputs.
  Node *wanted; // Its edges lead to the inputs; NULL in a walk that adds to the leaves.
  Plan *plan;
  bool retain_graph, create_graph;
  Stage stage;
  int at;             // The current node.
  int edge;           // Its edge that is being delivered.
  Hook *hook;         // The next hook of the current node or leaf.
  Tensor **delivered; // Owned: the current node's gradient for each edge.
  int delivered_count;
  Tensor **results;
  Object *observed;
};

static const WalkObserver *observer;
static const GradientArithmetic *arithmetic;
static StepInspector *inspector;

void walk_set_observer(const WalkObserver *given) { observer = given; }
void walk_set_inspector(StepInspector *given) { inspector = given; }
void walk_set_arithmetic(const GradientArithmetic *given) { arithmetic = given; }

static Node *current_node(const Walk *walk) { return walk->plan->nodes[walk->at]; }
static NodeVisit *current_visit(const Walk *walk) { return &walk->plan->node_visits[walk->at]; }
static int current_target(const Walk *walk) { return current_visit(walk)->targets[walk->edge]; }

static void walk_destroy(void *self) {
  Walk *walk = self;
  region_awaited = NULL;
  if (walk->observed) {
    observer->abandon(walk->observed);
  }
  for (int i = 0; i < walk->delivered_count; i++) {
    release(walk->delivered[i]);
  }
  for (int i = 0; walk->results && i < walk->wanted->edge_count; i++) {
    release(walk->results[i]);
  }
  free(walk->delivered);
  free(walk->results);
  release(walk->observed);
  release(walk->hook);
  release(walk->plan);
  release(walk->wanted);
  release(walk->root);
  free(walk);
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

static void require_fits(const Tensor *grad, const Form *form, const char *source) {
  REQUIRE(ints_equal(shape_of(grad), form_shape(form)), "%s has shape %s, but it is for a tensor of shape %s", source,
          ints_text(shape_of(grad)), ints_text(form_shape(form)));
  REQUIRE(dtype_is_real(grad->dtype), "%s is %s, but a gradient must be floating-point", source,
          dtype_name(grad->dtype));
}

static Tensor *first_gradient(Tensor *given, const Tensor *output) {
  Form form = form_of(output);
  if (given) {
    require_fits(given, &form, "the gradient");
    return given;
  }
  REQUIRE(output->numel == 1, "the output is %s, not a single value; reduce it with sum or mean, or pass its gradient",
          tensor_text(output));
  return arithmetic->ones(&form);
}

Walk *walk_new(const ddp_walk_request *request) {
  Walk *walk = object_new(sizeof *walk, walk_destroy);
  walk->retain_graph = request->retain_graph;
  walk->create_graph = request->create_graph;
  walk->root = retain(node_leading_to(request->outputs, request->output_count, "output"));
  if (request->input_count) {
    walk->wanted = retain(node_leading_to(request->inputs, request->input_count, "input"));
    walk->results = checked_calloc((size_t)request->input_count, sizeof(Tensor *));
  }
  walk->plan = retain(plan_new(walk->root, walk->wanted));
  int most_edges = 0;
  for (int i = 0; i < walk->plan->node_count; i++) {
    most_edges = walk->plan->nodes[i]->edge_count > most_edges ? walk->plan->nodes[i]->edge_count : most_edges;
  }
  walk->delivered = checked_calloc((size_t)most_edges, sizeof(Tensor *));
  walk->delivered_count = most_edges;
  for (int i = 0; i < request->output_count; i++) {
    walk->delivered[i] = retain(first_gradient(request->gradients[i], request->outputs[i]));
  }
  return walk;
}

static void start(Walk *walk) {
  const Plan *plan = walk->plan;
  if (observer && !walk->wanted) {
    WalkPlan reach = {{plan->leaves, plan->leaf_count}, plan->nodes + 1, plan->node_count - 1, walk->create_graph};
    walk->observed = retain(observer->begin(&reach));
  }
  walk->stage = STAGE_DELIVER;
}

static Tensor **hooked_gradient(const Walk *walk) {
  return walk->stage == STAGE_LEAF_HOOKS ? &walk->plan->leaf_visits[current_target(walk)].grad
                                         : &current_visit(walk)->grads[walk->hook->output];
}

static bool pauses_at_hook(Walk *walk, Stage next, ddp_pause *pause) {
  while (walk->hook && !*hooked_gradient(walk)) {
    ASSIGN(walk->hook, walk->hook->next);
  }
  if (!walk->hook) {
    walk->stage = next;
    return false;
  }
  *pause = (ddp_pause){.callback = walk->hook->callback, .gradient_count = 1, .answer_count = 1};
  return true;
}

// Keeps the gradients that the caller asked for, of a node or of a leaf.
static void capture(Walk *walk, const Node *node, const Tensor *leaf, Tensor *const *grads) {
  for (int i = 0; i < walk->wanted->edge_count; i++) {
    const Edge *edge = &walk->wanted->edges[i];
    if (edge->node == node && edge->leaf == leaf) {
      ASSIGN(walk->results[i], grads[edge->output]);
    }
  }
}

static void leave_node(Walk *walk, Tensor *const *input_grads) {
  Node *node = current_node(walk);
  NodeVisit *visit = current_visit(walk);
  if (inspector && input_grads) {
    inspector(node, visit->grads, input_grads, visit->needed);
  }
  for (int e = 0; input_grads && e < node->edge_count; e++) {
    walk->delivered[e] = visit->needed[e] ? retain(input_grads[e]) : NULL;
  }
  for (int i = 0; i < node->output_count; i++) {
    ASSIGN(visit->grads[i], NULL);
  }
  if (input_grads && !walk->retain_graph) {
    node_free_saved(node);
    // A hook that refers to its own tensor would otherwise keep the graph, and itself, for ever.
    node->has_freed_hooks |= node->hooks != NULL;
    ASSIGN(node->hooks, NULL);
  } else {
    region_forget(node);
  }
  walk->edge = 0;
  walk->stage = STAGE_DELIVER;
}

// Whether a gradient has arrived does not count: ranks may differ in that, and a replay may call collectives.
static bool pauses_for_replay(Walk *walk, ddp_pause *pause) {
  Region *region = current_visit(walk)->runs ? region_missing_for(current_node(walk)) : NULL;
  if (!region) {
    walk->stage = STAGE_NODE;
    return false;
  }
  region_awaited = region;
  *pause = (ddp_pause){.callback = region->callback};
  return true;
}

static bool pauses_at_node(Walk *walk, ddp_pause *pause) {
  Node *node = current_node(walk);
  NodeVisit *visit = current_visit(walk);
  if (visit->is_wanted) {
    capture(walk, node, NULL, visit->grads);
  }
  bool has_work = node->is_collective;
  for (int i = 0; i < node->output_count; i++) {
    has_work |= visit->grads[i] != NULL;
    if (visit->grads[i] && visit->grads[i]->sparse) {
      ASSIGN(visit->grads[i], arithmetic->to_dense(visit->grads[i]));
    }
  }
  if (!visit->runs || !has_work) {
    leave_node(walk, NULL);
    return false;
  }
  REQUIRE(!node->has_freed_hooks,
          "an earlier backward has already freed the hooks on the result of %s; to go through one graph twice, pass "
          "{ retain_graph = true }",
          node_label(node));
  if (node->run) {
    Tensor *few[8] = {NULL};
    Tensor **input_grads = node->edge_count <= 8 ? few : pool_allocate((size_t)node->edge_count, sizeof(Tensor *));
    node->run(&(Step){node, visit->grads, visit->needed, input_grads, walk->retain_graph});
    leave_node(walk, input_grads);
    return false;
  }
  for (int i = 0; i < node->output_count; i++) {
    if (!visit->grads[i] && dtype_is_real(node->outputs[i].dtype)) {
      visit->grads[i] = retain(arithmetic->zeros(&node->outputs[i]));
    }
  }
  *pause = (ddp_pause){node->callback, node->output_count, node->edge_count};
  return true;
}

static void accumulate(const Walk *walk, Tensor **sum, Tensor *grad) {
  if (!*sum) {
    *sum = retain(grad);
  } else if (!walk->create_graph && tensor_is_exclusive(*sum)) {
    ASSIGN(*sum, arithmetic->add(*sum, grad, true));
  } else {
    ASSIGN(*sum, arithmetic->add(grad, *sum, !walk->create_graph && tensor_is_exclusive(grad)));
  }
}

static void deliver(Walk *walk) {
  Plan *plan = walk->plan;
  const Node *node = current_node(walk);
  while (walk->edge < node->edge_count && !current_visit(walk)->needed[walk->edge]) {
    walk->edge++;
  }
  if (walk->edge == node->edge_count) {
    bool is_last = ++walk->at == plan->node_count;
    ASSIGN(walk->hook, is_last ? NULL : current_node(walk)->hooks);
    walk->stage = is_last ? STAGE_FINISH : STAGE_NODE_HOOKS;
    return;
  }
  const Edge *edge = &node->edges[walk->edge];
  int target = current_target(walk);
  if (walk->delivered[walk->edge]) {
    Tensor **sum = edge->leaf ? &plan->leaf_visits[target].grad : &plan->node_visits[target].grads[edge->output];
    accumulate(walk, sum, arithmetic->conform(walk->delivered[walk->edge], &edge->form));
    ASSIGN(walk->delivered[walk->edge], NULL);
  }
  if (edge->leaf && --plan->leaf_visits[target].waiting == 0) {
    ASSIGN(walk->hook, edge->leaf->hooks);
    walk->stage = STAGE_LEAF_HOOKS;
  } else {
    walk->edge++;
  }
}

static void finish_leaf(Walk *walk) {
  Tensor *leaf = walk->plan->leaves[current_target(walk)];
  LeafVisit *visit = &walk->plan->leaf_visits[current_target(walk)];
  size_t mark = pool_mark();
  if (walk->wanted) {
    capture(walk, NULL, leaf, &visit->grad);
  } else if (visit->grad) {
    Form form = form_of(leaf); // It may have been converted since forward.
    Tensor *grad = arithmetic->conform(visit->grad, &form);
    ASSIGN(leaf->grad, leaf->grad ? arithmetic->add(leaf->grad, grad, !walk->create_graph && !leaf->grad->requires_grad)
                                  : arithmetic->adopt(grad, leaf));
  }
  ASSIGN(visit->grad, NULL);
  pool_drain(mark);
  if (walk->observed) {
    observer->leaf_finished(walk->observed, leaf);
  }
  walk->edge++;
  walk->stage = STAGE_DELIVER;
}

static void finish(Walk *walk) {
  if (walk->observed) {
    observer->finish(walk->observed);
    ASSIGN(walk->observed, NULL);
  }
  walk->stage = STAGE_DONE;
}

static bool advance_or_pause(Walk *walk, ddp_pause *pause) {
  switch (walk->stage) {
  case STAGE_NODE_HOOKS:
    REQUIRE(!ddp_interrupt_is_pending(), "interrupted");
    return pauses_at_hook(walk, STAGE_REPLAY, pause);
  case STAGE_REPLAY:
    return pauses_for_replay(walk, pause);
  case STAGE_NODE:
    return pauses_at_node(walk, pause);
  case STAGE_LEAF_HOOKS:
    return pauses_at_hook(walk, STAGE_LEAF, pause);
  case STAGE_START:
    start(walk);
    return false;
  case STAGE_DELIVER:
    deliver(walk);
    return false;
  case STAGE_LEAF:
    finish_leaf(walk);
    return false;
  default:
    finish(walk);
    return false;
  }
}

// A node's time, and that of adding up what it gave, go to the call that made the node.
static bool advance_profiled(Walk *walk, ddp_pause *pause) {
  ProfileLabel label = {.kind = DDP_PROFILE_BACKWARD, .site = current_site()};
  if (walk->stage == STAGE_NODE || (walk->stage == STAGE_DELIVER && walk->at > 0)) {
    const Node *node = current_node(walk);
    label.name = node->name;
    label.site = node->site;
    profile_recall(node->origin, &label);
    label.kind = DDP_PROFILE_BACKWARD;
    label.part = walk->stage == STAGE_NODE ? node->name : "add up gradients";
  } else if (walk->stage == STAGE_LEAF) {
    label.name = "store gradients";
  } else if (walk->stage == STAGE_START || walk->stage == STAGE_FINISH) {
    label.name = "average gradients";
  } else {
    return advance_or_pause(walk, pause);
  }
  profile_enter(label, walk->stage != STAGE_NODE);
  bool paused = advance_or_pause(walk, pause);
  profile_await_devices();
  return paused;
}

bool walk_run(Walk *walk, ddp_pause *pause) {
  bool grad_was_enabled = modes.grad_enabled;
  modes.grad_enabled = walk->create_graph;
  size_t mark = pool_mark();
  bool paused = false;
  while (!paused && walk->stage != STAGE_DONE) {
    paused = profile_is_on() ? advance_profiled(walk, pause) : advance_or_pause(walk, pause);
    pool_drain(mark);
  }
  modes.grad_enabled = grad_was_enabled;
  return !paused;
}

Tensor *walk_paused_gradient(const Walk *walk, int position) {
  return walk->stage == STAGE_NODE ? current_visit(walk)->grads[position] : *hooked_gradient(walk);
}

Tensor *walk_saved_tensor(const Walk *walk, int position) { return node_saved(current_node(walk), position); }

bool ddp_walk_needs_answer(const ddp_walk *walk, int position) {
  return walk->stage != STAGE_NODE || current_visit(walk)->needed[position];
}

void walk_answer(Walk *walk, Tensor *const *gradients) {
  if (walk->stage == STAGE_REPLAY) {
    return;
  }
  if (walk->stage == STAGE_NODE) {
    const Node *node = current_node(walk);
    for (int e = 0; e < node->edge_count; e++) {
      if (gradients[e] && current_visit(walk)->needed[e]) {
        require_fits(gradients[e], &node->edges[e].form, pool_format("gradient %d of %s", e + 1, node->name));
      }
    }
    leave_node(walk, gradients);
    return;
  }
  if (gradients[0]) {
    Tensor **grad = hooked_gradient(walk);
    Form form = form_of(*grad);
    require_fits(gradients[0], &form, "the gradient that a hook returned");
    ASSIGN(*grad, arithmetic->conform(gradients[0], &form));
  }
  ASSIGN(walk->hook, walk->hook->next);
}

Tensor *walk_result(const Walk *walk, int input) { return walk->results[input]; }
