#include "dispatch/fusion_passes.h"

#include <string.h>

#include "backend/devices.h"
#include "core/profile.h"
#include "dispatch/fusion_costs.h"
#include "dispatch/fusion_profile.h"

static Deferral *waiting_reductions; // The newest first.

void expression_await_sibling(Expression *reduction) {
  enum { MOST_WAITING = 8 };
  deferral_enlist(&reduction->deferral, &waiting_reductions);
  Deferral *oldest = waiting_reductions;
  for (int count = 0; oldest && count < MOST_WAITING; count++) {
    oldest = oldest->next;
  }
  if (oldest) {
    storage_fill(pool_adopt(retain(oldest->target)));
  }
}

static bool is_deferred(const Expression *expression) {
  return expression_of(expression->deferral.target) == expression;
}

static Array array_over(const Expression *expression, const Storage *storage, DType dtype, const Access *access) {
  Array array = {access_data(storage, dtype, access), dtype, .ndim = expression->ndim};
  memcpy(array.shape, expression->shape, sizeof array.shape);
  memcpy(array.stride, access->stride, sizeof array.stride);
  return array;
}

static void run_lone_formula(const Expression *root, const Storage *memory) {
  Array output = array_over(root, memory, root->dtype, &root->result);
  Map map = {root->formula, root->arithmetic, &output, .input_count = root->operand_count};
  for (int i = 0; i < root->operand_count; i++) {
    const Operand *operand = &root->operands[i];
    map.inputs[i].number = operand->number;
    if (operand_source(root, i)) {
      map.inputs[i].array = array_over(root, operand_source(root, i), operand->dtype, &operand->access);
    }
  }
  backend_for(memory->device)->map(&map);
}

static void run_program(ProgramBuilder *builder) {
  Expression *root = builder->outputs[0].expression;
  Device device = root->deferral.target->device;
  if (profile_is_on()) {
    profile_fused_pass(builder);
  }
  // Nothing changes until all memory is there, so that a failure leaves every expression as it was.
  Storage *memory[PROGRAM_MAX_ARRAYS] = {NULL}, *reused = is_deferred(root) ? dying_source(builder) : NULL;
  for (int i = 0; i < builder->output_count; i++) {
    const Expression *output = builder->outputs[i].expression;
    Storage *target = pool_adopt(retain(output->deferral.target));
    memory[i] = i == 0 && reused ? reused : is_deferred(output) ? storage_new(device, target->bytes) : target;
    builder->program.arrays[builder->outputs[i].array].data = access_data(memory[i], output->dtype, &output->result);
  }
  int formula_count = 0;
  for (int i = 0; i < builder->node_count; i++) {
    if (builder->nodes[i].expression) {
      builder->nodes[i].expression->computed_elements += root->numel;
      formula_count++;
    }
  }
  if (root->kind == EXPRESSION_FORMULA && formula_count == 1 && builder->output_count == 1) {
    run_lone_formula(root, memory[0]);
  } else {
    backend_for(device)->fusion->run(&builder->program);
  }
  if (profile_is_on()) {
    profile_await_devices();
  }
  for (int i = 0; i < builder->output_count; i++) {
    if (is_deferred(builder->outputs[i].expression)) {
      deferral_settle(&builder->outputs[i].expression->deferral, memory[i]);
    }
  }
}

// Returns what must be filled first, or NULL when it is done. The builder is large, so it is no part of the recursion.
__attribute__((noinline)) static Storage *try_pass(Expression *root) {
  ProgramBuilder builder;
  Storage *obstacle = program_start(&builder, root);
  if (obstacle) {
    return obstacle;
  }
  // A change in place must not be seen by what else the pass computes.
  for (Deferral *other = is_deferred(root) ? waiting_reductions : NULL; other; other = other->next) {
    if (other != &root->deferral && other->target->device == root->deferral.target->device) {
      program_try_reduction(&builder, (Expression *)other);
    }
  }
  store_what_pays(&builder);
  run_program(&builder);
  return NULL;
}

void expression_compute(Expression *root) {
  bool was_deferred = is_deferred(root);
  size_t mark = pool_mark();
  for (Storage *obstacle; was_deferred == is_deferred(root) && (obstacle = try_pass(root));) {
    storage_fill(pool_adopt(retain(obstacle)));
    pool_drain(mark);
  }
  pool_drain(mark);
}
