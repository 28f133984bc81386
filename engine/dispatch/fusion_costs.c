#include "dispatch/fusion_costs.h"

#include "kernels/math/formula_costs.h"

// ---- The size of a graph ----

enum {
  MOST_EXPRESSIONS = 40,
  // The bytes of a graph's stored sources, as multiples of its result's.
  MOST_HELD = 16,
  MOST_HELD_ALONE = 4,
};

typedef struct GraphSize {
  uint64_t visit;
  int expression_count, source_count;
  const Storage *sources[MOST_EXPRESSIONS * MAP_MAX_INPUTS];
  int64_t held_bytes, held_alone_bytes;
} GraphSize;

// Whether only expressions keep it alive.
static bool is_held_alone(const Storage *storage) { return storage->object.references == storage->reader_count; }

static void count_source(GraphSize *size, const Storage *source) {
  for (int i = 0; i < size->source_count; i++) {
    if (size->sources[i] == source) {
      return;
    }
  }
  size->sources[size->source_count++] = source;
  size->held_bytes += source->bytes;
  size->held_alone_bytes += is_held_alone(source) ? source->bytes : 0;
}

// NOLINTNEXTLINE(misc-no-recursion): it stops at MOST_EXPRESSIONS.
static void count_graph(GraphSize *size, Expression *expression) {
  if (expression->visit == size->visit || ++size->expression_count > MOST_EXPRESSIONS) {
    return;
  }
  expression->visit = size->visit;
  for (int i = 0; i < MOST_SOURCES; i++) {
    const Storage *source = operand_source(expression, i);
    if (source && expression_of(source)) {
      count_graph(size, expression_of(source));
    } else if (source) {
      count_source(size, source);
    }
  }
}

static void measure_graph(GraphSize *size, Expression *expression) {
  size->visit = expression_new_visit();
  size->expression_count = size->source_count = 0;
  size->held_bytes = size->held_alone_bytes = 0;
  count_graph(size, expression);
}

bool graph_is_too_large(Expression *expression) {
  GraphSize size;
  measure_graph(&size, expression);
  int64_t bytes = expression->numel * dtype_size(expression->arithmetic);
  return size.expression_count > MOST_EXPRESSIONS || size.held_bytes / MOST_HELD > bytes ||
         size.held_alone_bytes / MOST_HELD_ALONE > bytes;
}

static Deferral *watched;

// A temporary seldom outlives two collections. What backward has saved is judged when it is first computed.
static void fill_kept_values(int64_t collections) {
  enum { LEAST_AGE = 2 };
  size_t mark = pool_mark();
  int count = 0;
  for (const Deferral *deferral = watched; deferral; deferral = deferral->next) {
    count++;
  }
  Storage **kept = pool_allocate((size_t)count, sizeof(Storage *));
  count = 0;
  for (Deferral *deferral = watched; deferral; deferral = deferral->next) {
    Expression *expression = (Expression *)deferral;
    Storage *storage = deferral->target;
    int64_t age = collections - expression->collections_before;
    // Looking ever more rarely keeps the time in proportion to the number of expressions.
    if (age >= LEAST_AGE && age >= 2 * expression->age_when_measured && storage->saved_count == 0 &&
        !is_held_alone(storage)) {
      GraphSize size;
      measure_graph(&size, expression);
      expression->age_when_measured = age;
      if (size.held_alone_bytes > storage->bytes) {
        kept[count++] = pool_adopt(retain(storage));
      }
    }
  }
  while (count > 0) {
    storage_fill(kept[--count]);
  }
  pool_drain(mark);
}

void watch_held_memory(Expression *expression) {
  expression->collections_before = allocator_collection_count();
  deferral_enlist(&expression->deferral, &watched);
}

void limit_held_memory(Expression *expression) {
  static int64_t collections_seen;
  if (graph_is_too_large(expression)) {
    storage_fill(expression->deferral.target);
  }
  if (collections_seen != allocator_collection_count()) {
    collections_seen = allocator_collection_count();
    fill_kept_values(collections_seen);
  }
}

// ---- Storing against recomputing ----

// In the units of formula_cost.
enum {
  LOAD_COST = 3,
  STORE_COST = 10,
  // A broadcast makes a result far larger than its sources, so storing it would decide the peak of memory.
  BROADCAST_STORE_COST = 64,
};

// What it would take to work out a node again.
typedef struct Recomputation {
  int cost, large_source_count;
  int64_t source_bytes, unsaved_bytes; // The second counts sources that backward does not hold anyway.
} Recomputation;

static Recomputation recomputation_of(const ProgramBuilder *builder, int last, NodeSet needed, NodeSet stored) {
  Recomputation work = {0};
  for (int i = 0; i <= last; i++) {
    const ProgramNode *node = &builder->nodes[i];
    if (!(needed & node_set_of(i))) {
      continue;
    }
    if (node->expression && !(stored & node_set_of(i))) {
      work.cost += formula_cost(node->expression->formula);
      continue;
    }
    bool is_large = node->storage->bytes / dtype_size(node->dtype) >= builder->nodes[last].expression->numel;
    work.cost += is_large ? LOAD_COST : 0;
    work.large_source_count += is_large;
    work.source_bytes += node->storage->bytes;
    work.unsaved_bytes += is_large && node->storage->saved_count == 0 ? node->storage->bytes : 0;
  }
  return work;
}

// A script's value may be dead and not yet collected, so its references say nothing. But each time that it has been
// needed is a reason to expect another.
static int64_t expected_uses(const Expression *expression, uint64_t visit) {
  const Storage *storage = expression->deferral.target;
  bool is_awaited = expression->is_gradient && !is_held_alone(storage);
  for (const Reading *reading = storage->readers; reading && !is_awaited; reading = reading->next) {
    const Expression *reader = expression_of(reading->reader);
    is_awaited = reader->visit != visit && reader->computed_elements == 0;
  }
  return expression->computed_elements / expression->numel + is_awaited + (storage->saved_count > 0);
}

static bool pays_to_store(const Expression *expression, Recomputation work, int64_t uses) {
  const Storage *storage = expression->deferral.target;
  bool frees_memory =
      work.unsaved_bytes > storage->bytes || (work.unsaved_bytes == storage->bytes && work.large_source_count > 1);
  bool is_broadcast = work.source_bytes <= storage->bytes / 2 && work.large_source_count == 0;
  return (storage->saved_count > 0 && frees_memory) ||
         uses * (work.cost - LOAD_COST) >= (is_broadcast ? BROADCAST_STORE_COST : STORE_COST);
}

static bool is_output(const ProgramBuilder *builder, const Expression *expression) {
  for (int i = 0; i < builder->output_count; i++) {
    if (builder->outputs[i].expression == expression) {
      return true;
    }
  }
  return false;
}

void store_what_pays(ProgramBuilder *builder) {
  uint64_t visit = expression_new_visit();
  for (int i = 0; i < builder->output_count; i++) {
    builder->outputs[i].expression->visit = visit;
  }
  for (int i = 0; i < builder->node_count; i++) {
    if (builder->nodes[i].expression) {
      builder->nodes[i].expression->visit = visit;
    }
  }
  NodeSet needed[PROGRAM_MAX_INSTRUCTIONS], stored = 0;
  for (int i = 0; i < builder->node_count; i++) {
    const ProgramNode *node = &builder->nodes[i];
    needed[i] = node_set_of(i);
    for (int k = 0; k < i && node->expression; k++) {
      needed[i] |= node->operands & node_set_of(k) ? needed[k] : 0;
    }
    if (!node->expression) {
      continue;
    }
    bool is_stored = is_output(builder, node->expression);
    int64_t uses = is_stored ? 0 : expected_uses(node->expression, visit);
    if (is_stored ||
        (uses > 0 && pays_to_store(node->expression, recomputation_of(builder, i, needed[i], stored), uses) &&
         expression_is_covered(node->expression, program_shape(&builder->program), &node->access) &&
         program_try_store(builder, node))) {
      stored |= needed[i] = node_set_of(i);
    }
  }
}

// ---- Reusing a source's memory ----

static bool is_read_only_by(const Storage *storage, uint64_t visit) {
  bool is_so = is_held_alone(storage);
  for (const Reading *reading = storage->readers; reading && is_so; reading = reading->next) {
    is_so = expression_of(reading->reader)->visit == visit;
  }
  return is_so;
}

// The root is stored as it is computed, so no other output may still need the source, and no other window on it.
static bool can_be_overwritten(const ProgramBuilder *builder, const ProgramNode *load) {
  const Expression *root = builder->outputs[0].expression;
  const Storage *storage = load->storage;
  bool can = storage->block && !storage->owner && !storage->pending && storage->bytes == root->deferral.target->bytes &&
             load->dtype == root->dtype && access_equal(&load->access, &root->result);
  for (const ProgramNode *node = builder->nodes; node < builder->nodes + builder->node_count && can; node++) {
    can = node == load || (node->storage != storage && node->value != load->value);
  }
  return can;
}

Storage *dying_source(const ProgramBuilder *builder) {
  uint64_t visit = expression_new_visit(); // It marks the expressions that end with this program.
  for (int i = 0; i < builder->output_count; i++) {
    if (builder->outputs[i].expression->kind != EXPRESSION_FORMULA) {
      return NULL; // Reductions may be given a pass of their own.
    }
    builder->outputs[i].expression->visit = visit;
  }
  for (const ProgramNode *node = builder->nodes + builder->node_count - 1; node >= builder->nodes; node--) {
    if (!is_read_only_by(node->storage, visit)) {
      continue;
    }
    if (node->expression) {
      node->expression->visit = visit;
    } else if (can_be_overwritten(builder, node)) {
      return node->storage;
    }
  }
  return NULL;
}
