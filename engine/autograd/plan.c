#include "autograd/plan.h"

#include <stdlib.h>

// Maps leaves to their index.
typedef struct IndexMap {
  struct Slot {
    const void *key;
    int index;
  } * slots;
  size_t capacity, count;
} IndexMap;

static struct Slot *find_slot(const IndexMap *map, const void *key) {
  size_t at = (size_t)(((uintptr_t)key * 0x9E3779B97F4A7C15U) >> 32);
  while (map->slots[at & (map->capacity - 1)].key && map->slots[at & (map->capacity - 1)].key != key) {
    at++;
  }
  return &map->slots[at & (map->capacity - 1)];
}

// Returns false if the key was there already.
static bool map_add(IndexMap *map, const void *key) {
  if (2 * map->count >= map->capacity) {
    IndexMap grown = {.capacity = map->capacity ? 4 * map->capacity : 64, .count = map->count};
    grown.slots = pool_allocate(grown.capacity, sizeof *grown.slots);
    for (size_t i = 0; i < map->capacity; i++) {
      if (map->slots[i].key) {
        *find_slot(&grown, map->slots[i].key) = map->slots[i];
      }
    }
    *map = grown;
  }
  struct Slot *slot = find_slot(map, key);
  if (slot->key) {
    return false;
  }
  *slot = (struct Slot){key, -1};
  map->count++;
  return true;
}

// Passes nest, but one plan is finished before the next is begun. An index from an earlier one leads to another node.
static int index_in(const Plan *plan, const Node *node) {
  return node->plan_index < plan->node_count && plan->nodes[node->plan_index] == node ? node->plan_index : -1;
}

static void plan_destroy(void *self) {
  Plan *plan = self;
  for (int i = 0; i < plan->grad_count; i++) {
    release(plan->grads[i]);
  }
  for (int i = 0; i < plan->leaf_count; i++) {
    release(plan->leaf_visits[i].grad);
  }
  free(plan->nodes);
  free(plan->node_visits);
  free(plan->leaves);
  free(plan->leaf_visits);
  free(plan->grads);
  free(plan->terms);
  free(plan->needed);
  free(plan->targets);
  free(plan);
}

static int newest_first(const void *first, const void *second) {
  return (*(Node *const *)first)->number < (*(Node *const *)second)->number ? 1 : -1;
}

// No node older than this can lead to anything wanted.
static uint64_t oldest_useful(const Node *wanted) {
  uint64_t oldest = wanted ? UINT64_MAX : 0;
  for (int i = 0; wanted && i < wanted->edge_count; i++) {
    uint64_t number = wanted->edges[i].node ? wanted->edges[i].node->number : 0;
    oldest = number < oldest ? number : oldest;
  }
  return oldest;
}

// Where most nodes since the oldest take part, as in a training step, their numbers are places to put them in.
static void sort_nodes(Plan *plan, uint64_t oldest) {
  enum { MOST_PLACES_FOR_NODE = 8 };
  uint64_t newest = plan->nodes[0]->number, places = newest - oldest + 1;
  if (places > MOST_PLACES_FOR_NODE * (uint64_t)plan->node_count) {
    qsort(plan->nodes, (size_t)plan->node_count, sizeof(Node *), newest_first);
    return;
  }
  Node **by_age = pool_allocate(places, sizeof(Node *));
  for (int i = 0; i < plan->node_count; i++) {
    by_age[newest - plan->nodes[i]->number] = plan->nodes[i];
  }
  for (uint64_t age = 0, count = 0; age < places; age++) {
    if (by_age[age]) {
      plan->nodes[count++] = by_age[age];
    }
  }
}

static void find_nodes(Plan *plan, Node *root, uint64_t oldest_wanted) {
  size_t capacity = 32;
  uint64_t oldest = root->number;
  plan->nodes = checked_calloc(capacity, sizeof(Node *));
  root->plan_index = 0;
  plan->nodes[plan->node_count++] = root;
  for (int i = 0; i < plan->node_count; i++) {
    for (int e = 0; e < plan->nodes[i]->edge_count; e++) {
      Node *next = plan->nodes[i]->edges[e].node;
      if (next && next->number >= oldest_wanted && index_in(plan, next) < 0) {
        if ((size_t)plan->node_count == capacity) {
          capacity *= 2;
          plan->nodes = checked_realloc(plan->nodes, capacity, sizeof(Node *));
        }
        prefetch_record(next->edges, 2 * sizeof(Edge));
        oldest = next->number < oldest ? next->number : oldest;
        next->plan_index = plan->node_count;
        plan->nodes[plan->node_count++] = next;
      }
    }
  }
  sort_nodes(plan, oldest);
}

static void allocate_visits(Plan *plan) {
  size_t edges = 0, outputs = 0, leaf_edges = 0;
  for (int i = 0; i < plan->node_count; i++) {
    Node *node = plan->nodes[i];
    node->plan_index = i;
    edges += (size_t)node->edge_count;
    outputs += (size_t)node->output_count;
    for (int e = 0; e < node->edge_count; e++) {
      leaf_edges += node->edges[e].leaf != NULL;
    }
  }
  plan->node_visits = checked_calloc((size_t)plan->node_count, sizeof(NodeVisit));
  plan->leaves = checked_calloc(leaf_edges, sizeof(Tensor *));
  plan->leaf_visits = checked_calloc(leaf_edges, sizeof(LeafVisit));
  plan->needed = checked_calloc(edges, sizeof(bool));
  plan->targets = checked_calloc(edges, sizeof(int));
  plan->grads = checked_calloc(outputs, sizeof(Tensor *));
  plan->terms = checked_calloc(outputs, sizeof(Terms));
  for (int i = 0, edge = 0; i < plan->node_count; i++) {
    plan->node_visits[i] = (NodeVisit){.grads = plan->grads + plan->grad_count,
                                       .terms = plan->terms + plan->grad_count,
                                       .needed = plan->needed + edge,
                                       .targets = plan->targets + edge};
    plan->grad_count += plan->nodes[i]->output_count;
    edge += plan->nodes[i]->edge_count;
  }
}

// Returns the leaf's index, or -1 if the pass has no use for it.
static int reach_leaf(Plan *plan, IndexMap *map, Tensor *leaf, bool wants_all) {
  if (wants_all && leaf->requires_grad) {
    map_add(map, leaf);
  }
  struct Slot *slot = map->count > 0 ? find_slot(map, leaf) : NULL;
  if (!slot || !slot->key) {
    return -1;
  }
  if (slot->index < 0) {
    slot->index = plan->leaf_count++;
    plan->leaves[slot->index] = leaf;
  }
  plan->leaf_visits[slot->index].waiting++;
  return slot->index;
}

static int reach_node(const Plan *plan, const Node *node) {
  int index = index_in(plan, node);
  return index >= 0 && (plan->node_visits[index].runs || plan->node_visits[index].is_wanted) ? index : -1;
}

static void find_what_feeds_splits(Plan *plan) {
  for (int i = 0; i < plan->node_count; i++) {
    const Node *node = plan->nodes[i];
    const NodeVisit *visit = &plan->node_visits[i];
    for (int e = 0; (node->is_on_shares || visit->feeds_split) && e < node->edge_count; e++) {
      if (visit->needed[e] && node->edges[e].leaf) {
        plan->leaf_visits[visit->targets[e]].feeds_split = true;
      } else if (visit->needed[e]) {
        plan->node_visits[visit->targets[e]].feeds_split = true;
      }
    }
  }
}

Plan *plan_new(Node *root, const Node *wanted) {
  Plan *plan = object_new(sizeof *plan, plan_destroy);
  IndexMap map = {0};
  find_nodes(plan, root, oldest_useful(wanted));
  allocate_visits(plan);
  for (int i = 0; wanted && i < wanted->edge_count; i++) {
    const Edge *edge = &wanted->edges[i];
    if (edge->leaf) {
      map_add(&map, edge->leaf);
    } else if (index_in(plan, edge->node) >= 0) {
      plan->node_visits[index_in(plan, edge->node)].is_wanted = true;
    }
  }
  for (int i = plan->node_count - 1; i >= 0; i--) {
    NodeVisit *visit = &plan->node_visits[i];
    visit->runs = !wanted && plan->nodes[i]->is_collective;
    for (int e = 0; e < plan->nodes[i]->edge_count; e++) {
      const Edge *edge = &plan->nodes[i]->edges[e];
      if (edge_is_connected(edge)) {
        visit->targets[e] = edge->leaf ? reach_leaf(plan, &map, edge->leaf, !wanted) : reach_node(plan, edge->node);
        visit->needed[e] = visit->targets[e] >= 0;
        visit->runs |= visit->needed[e];
      }
    }
  }
  find_what_feeds_splits(plan);
  return plan;
}
