#include "dispatch/fusion_program.h"

#include <string.h>

// In place of a node or an instruction that could not be added.
enum { FAILED = -1 };

static int emit(ProgramBuilder *builder, Instruction instruction) {
  Program *program = &builder->program;
  if (program->instruction_count == PROGRAM_MAX_INSTRUCTIONS) {
    return FAILED;
  }
  program->instructions[program->instruction_count] = instruction;
  return program->instruction_count++;
}

// A gradient formula often repeats part of the forward one.
static int emit_once(ProgramBuilder *builder, Instruction instruction) {
  for (int i = instruction.operands[0] + 1; i < builder->program.instruction_count; i++) {
    if (memcmp(&builder->program.instructions[i], &instruction, sizeof instruction) == 0) {
      return i;
    }
  }
  return emit(builder, instruction);
}

static int emit_with_array(ProgramBuilder *builder, Instruction instruction, void *data, DType dtype,
                           const Access *access) {
  Program *program = &builder->program;
  if (program->array_count == PROGRAM_MAX_ARRAYS || program->instruction_count == PROGRAM_MAX_INSTRUCTIONS) {
    return FAILED;
  }
  instruction.array = (uint8_t)program->array_count;
  ProgramArray *array = &program->arrays[program->array_count++];
  array->data = data;
  array->dtype = dtype;
  memcpy(array->stride, access->stride, sizeof array->stride);
  return emit(builder, instruction);
}

static bool take_number(Program *program, Instruction *instruction, double number) {
  if (program->number_count == PROGRAM_MAX_NUMBERS) {
    return false;
  }
  instruction->number = (uint8_t)program->number_count;
  program->numbers[program->number_count++] = number;
  return true;
}

static DType type_of(const ProgramBuilder *builder, int value) { return builder->program.instructions[value].type; }

static int emit_conversion(ProgramBuilder *builder, int value, DType through, DType type) {
  return emit(builder, (Instruction){INSTRUCTION_CONVERT, type, through, .operand_count = 1, .operands = {value}});
}

// What another operator would load, if the node had been stored.
static int value_of(ProgramBuilder *builder, int index, DType type) {
  ProgramNode *node = &builder->nodes[index];
  if (node->rounded == FAILED) {
    node->rounded = emit_conversion(builder, node->value, node->dtype, type);
  }
  return node->rounded == FAILED || type_of(builder, node->rounded) == type
             ? node->rounded
             : emit_conversion(builder, node->rounded, type, type);
}

static int add_node(ProgramBuilder *builder, const ProgramNode *node) {
  if (node->value == FAILED || builder->node_count == PROGRAM_MAX_INSTRUCTIONS) {
    return FAILED;
  }
  builder->nodes[builder->node_count] = *node;
  return builder->node_count++;
}

static int obstructed(ProgramBuilder *builder, Storage *storage) {
  builder->obstacle = storage;
  return FAILED;
}

static bool repeats_elements(const Program *program, const Access *access) {
  for (int d = 0; d < program->ndim; d++) {
    if (access->stride[d] == 0) {
      return true;
    }
  }
  return false;
}

// An expression that is always read in small windows is never stored on the way, so after a while it is filled.
static bool can_be_inlined(const Program *program, const Expression *expression, DType dtype, const Access *access) {
  enum { MOST_TIMES_COMPUTED = 8 };
  bool goes_forwards = true;
  for (int d = 0; d < program->ndim; d++) {
    goes_forwards &= access->stride[d] > 0;
  }
  return expression->kind == EXPRESSION_FORMULA && expression->dtype == dtype && goes_forwards &&
         expression->computed_elements / MOST_TIMES_COMPUTED < expression->numel;
}

static int add_formula(ProgramBuilder *builder, Expression *expression, const Access *window);

// NOLINTNEXTLINE(misc-no-recursion): deferring limits the depth.
static int add_window(ProgramBuilder *builder, Storage *storage, DType dtype, const Access *access, DType type) {
  for (int i = 0; i < builder->node_count; i++) {
    const ProgramNode *node = &builder->nodes[i];
    if (node->storage == storage && node->dtype == dtype && access_equal(&node->access, access) &&
        (node->expression || type_of(builder, node->value) == type)) {
      builder->has_shared |= !repeats_elements(&builder->program, access);
      return i;
    }
  }
  Expression *expression = expression_of(storage);
  if (expression) {
    return can_be_inlined(&builder->program, expression, dtype, access) ? add_formula(builder, expression, access)
                                                                        : obstructed(builder, storage);
  }
  int value = emit_with_array(builder, (Instruction){INSTRUCTION_LOAD, type, dtype, .operand_count = 0},
                              access_data(storage, dtype, access), dtype, access);
  return add_node(builder, &(ProgramNode){storage, NULL, dtype, *access, value, value, 0});
}

// Without a window, the program has the expression's own shape.
// NOLINTNEXTLINE(misc-no-recursion)
static int add_formula(ProgramBuilder *builder, Expression *expression, const Access *window) {
  DType type = expression->arithmetic;
  Instruction instruction = {INSTRUCTION_APPLY, type, expression->formula, .operand_count = expression->operand_count};
  ProgramNode node = {expression->deferral.target, expression, expression->dtype,
                      .access = window ? *window : expression->result};
  for (int i = 0; i < expression->operand_count; i++) {
    const Operand *operand = &expression->operands[i];
    Storage *source = operand_source(expression, i);
    int value = FAILED;
    if (source) {
      Access access = operand->access;
      if (window && !expression_compose(expression, i, program_shape(&builder->program), window, &access)) {
        return obstructed(builder, node.storage);
      }
      int index = add_window(builder, source, operand->dtype, &access, type);
      value = index == FAILED ? FAILED : value_of(builder, index, type);
      node.operands |= index == FAILED ? 0 : node_set_of(index);
    } else {
      Instruction number = {INSTRUCTION_NUMBER, type, .operand_count = 0};
      value = take_number(&builder->program, &number, operand->number) ? emit(builder, number) : FAILED;
    }
    if (value == FAILED) {
      return FAILED;
    }
    instruction.operands[i] = (uint8_t)value;
  }
  bool is_copy = expression->formula == FORMULA_copy;
  node.value = is_copy ? instruction.operands[0] : emit_once(builder, instruction);
  bool is_exact = expression->dtype == type || (expression->dtype == DTYPE_BOOL && !is_copy);
  node.rounded = is_exact ? node.value : FAILED;
  return add_node(builder, &node);
}

static bool add_output(ProgramBuilder *builder, Instruction instruction, Expression *expression, const Access *access) {
  if (emit_with_array(builder, instruction, NULL, expression->dtype, access) == FAILED) {
    return false;
  }
  builder->outputs[builder->output_count++] = (ProgramOutput){expression, builder->program.array_count - 1};
  return true;
}

bool program_try_store(ProgramBuilder *builder, const ProgramNode *node) {
  Instruction store = {INSTRUCTION_STORE, type_of(builder, node->value), node->dtype, .operand_count = 1,
                       .operands = {node->value}};
  return add_output(builder, store, node->expression, &node->access);
}

static bool add_reduction(ProgramBuilder *builder, Expression *reduction) {
  const Operand *input = &reduction->operands[0];
  int index = add_window(builder, operand_source(reduction, 0), input->dtype, &input->access, reduction->arithmetic);
  int value = index == FAILED ? FAILED : value_of(builder, index, reduction->arithmetic);
  Instruction reduce = {INSTRUCTION_REDUCE, reduction->arithmetic, reduction->reduction, .operand_count = 1,
                        .operands = {value}};
  return value != FAILED && take_number(&builder->program, &reduce, reduction->scale) &&
         add_output(builder, reduce, reduction, &reduction->result);
}

Storage *program_start(ProgramBuilder *builder, Expression *root) {
  Program *program = &builder->program;
  program->instruction_count = program->array_count = program->number_count = 0;
  program->ndim = root->ndim;
  memcpy(program->shape, root->shape, sizeof program->shape);
  builder->node_count = builder->output_count = 0;
  builder->obstacle = NULL;
  builder->has_shared = false;
  if (root->kind == EXPRESSION_REDUCTION) {
    add_reduction(builder, root);
  } else if (add_formula(builder, root, NULL) != FAILED) {
    program_try_store(builder, &builder->nodes[builder->node_count - 1]);
  }
  for (int i = 0; i < root->operand_count && builder->output_count == 0 && !builder->obstacle; i++) {
    Storage *source = operand_source(root, i);
    builder->obstacle = source && expression_of(source) ? source : NULL;
  }
  return builder->obstacle;
}

void program_try_reduction(ProgramBuilder *builder, Expression *reduction) {
  Program *program = &builder->program;
  if (!ints_equal(program_shape(program), (Ints){reduction->shape, reduction->ndim})) {
    return;
  }
  int instructions = program->instruction_count, arrays = program->array_count, numbers = program->number_count;
  int nodes = builder->node_count, outputs = builder->output_count;
  builder->has_shared = false;
  if (add_reduction(builder, reduction) && builder->has_shared) {
    return;
  }
  program->instruction_count = instructions;
  program->array_count = arrays;
  program->number_count = numbers;
  builder->node_count = nodes;
  builder->output_count = outputs;
  for (int i = 0; i < nodes; i++) {
    builder->nodes[i].rounded = builder->nodes[i].rounded < instructions ? builder->nodes[i].rounded : FAILED;
  }
}
