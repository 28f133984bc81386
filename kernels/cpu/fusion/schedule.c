#include "kernels/cpu/fusion/schedule.h"

#include "kernels/cpu/tile.h"
#include "kernels/math/formula_costs.h"

// Later than any use by a formula.
enum { AT_THE_END = PROGRAM_MAX_INSTRUCTIONS };

static void append(Positions *list, int position) { list->at[list->count++] = position; }

static bool is_computed(const Instruction *instruction) {
  return instruction->kind == INSTRUCTION_APPLY || instruction->kind == INSTRUCTION_CONVERT;
}

static bool is_work(const Program *program, Totals *const *totals, int position) {
  return is_computed(&program->instructions[position]) || (totals[position] && totals[position]->spans_cell);
}

// Leaves 0 for a value that nothing needs.
static void find_last_uses(int *last_use, const Program *program, const bool *is_chosen, Totals *const *totals) {
  for (int i = program->instruction_count - 1; i >= 0; i--) {
    int use = is_work(program, totals, i) ? i : AT_THE_END;
    for (int k = 0; (is_chosen[i] || last_use[i]) && k < program->instructions[i].operand_count; k++) {
      int *last = &last_use[program->instructions[i].operands[k]];
      *last = use > *last ? use : *last;
    }
  }
}

static Formula combining_formula(Reduction reduction) {
  return reduction == REDUCE_SUM ? FORMULA_add : reduction == REDUCE_MAX ? FORMULA_maximum : FORMULA_minimum;
}

static void add_step(Schedule *schedule, const Program *program, Totals *const *totals, int position) {
  const Instruction *instruction = &program->instructions[position];
  Step *step = &schedule->steps[position];
  *step = (Step){0};
  if (instruction->kind == INSTRUCTION_APPLY || instruction->kind == INSTRUCTION_REDUCE) {
    Formula formula = totals[position] ? combining_formula(instruction->detail) : instruction->detail;
    step->loop = formula_loop(formula, instruction->type);
  }
  bool is_chained = is_work(program, totals, position) && can_be_chained(program, position);
  for (int k = 0; k < instruction->operand_count; k++) {
    schedule->steps[instruction->operands[k]].needs_all |= !is_chained;
  }
  if (instruction->kind == INSTRUCTION_STORE && is_computed(&program->instructions[instruction->operands[0]])) {
    schedule->steps[instruction->operands[0]].direct_store = position;
  }
  if (instruction->kind == INSTRUCTION_NUMBER) {
    append(&schedule->numbers, position);
  }
  if (instruction->kind == INSTRUCTION_LOAD || instruction->kind == INSTRUCTION_STORE) {
    append(&schedule->moves, position);
  }
  if (is_work(program, totals, position)) {
    append(&schedule->work, position);
  }
  if (instruction->kind == INSTRUCTION_REDUCE) {
    append(&schedule->reductions, position);
  }
}

// A computed value's register is free again after its last use. The others keep theirs from tile to tile.
static void take_register(Schedule *schedule, const Program *program, int position, int *last_use, Positions *free) {
  const Instruction *instruction = &program->instructions[position];
  int first_released = free->count;
  for (int k = 0; k < instruction->operand_count; k++) {
    int operand = instruction->operands[k];
    if (is_computed(&program->instructions[operand]) && last_use[operand] == position) {
      append(free, schedule->steps[operand].own_register);
      last_use[operand] = 0;
    }
  }
  // A tile is worked on in parts, so a widening in place would overwrite the later ones.
  bool is_widened =
      free->count > first_released && instruction->type > program->instructions[instruction->operands[0]].type;
  bool reuses = is_computed(instruction) && free->count > 0 && !is_widened;
  schedule->steps[position].own_register = reuses ? free->at[--free->count] : schedule->register_count;
  schedule->register_count += !reuses && instruction->kind != INSTRUCTION_STORE;
}

static int cost_of(const Instruction *instruction) {
  return instruction->kind == INSTRUCTION_APPLY ? formula_cost(instruction->detail) : 1;
}

static void plan_stages(Schedule *schedule, const Program *program, const int *last_use) {
  const Positions *work = &schedule->work;
  ChainOperation *operations = schedule->operations;
  int64_t spent = 0;
  schedule->cost = 0;
  for (int i = 0; i < work->count; i++) {
    schedule->cost += cost_of(&program->instructions[work->at[i]]);
  }
  schedule->stage_count = 0;
  for (int first = 0, end; first < work->count; first = end) {
    Stage *stage = &schedule->stages[schedule->stage_count++];
    bool is_chain = can_be_chained(program, work->at[first]), is_needed_later[PROGRAM_MAX_INSTRUCTIONS];
    for (end = first + 1; is_chain && end < work->count && can_be_chained(program, work->at[end]);) {
      end++;
    }
    for (int i = first; i < end; i++) {
      is_needed_later[work->at[i]] = last_use[work->at[i]] > work->at[end - 1];
      spent += cost_of(&program->instructions[work->at[i]]);
    }
    *stage = (Stage){work->at + first, end - first, is_chain ? operations : NULL,
                     (int)((spent * TILE_PARTS + schedule->cost / 2) / schedule->cost)};
    operations += is_chain ? chain_compile(operations, program, stage->positions, stage->count, is_needed_later) : 0;
  }
}

void schedule_plan(Schedule *schedule, const Program *program, const bool *is_chosen, Totals *const *totals) {
  int last_use[PROGRAM_MAX_INSTRUCTIONS] = {0}, unreleased[PROGRAM_MAX_INSTRUCTIONS];
  find_last_uses(last_use, program, is_chosen, totals);
  Positions free;
  free.count = schedule->numbers.count = schedule->moves.count = schedule->work.count = schedule->reductions.count = 0;
  schedule->register_count = 0;
  for (int i = 0; i < program->instruction_count; i++) {
    unreleased[i] = last_use[i];
    if (is_chosen[i] || last_use[i]) {
      add_step(schedule, program, totals, i);
      take_register(schedule, program, i, unreleased, &free);
    }
  }
  plan_stages(schedule, program, last_use);
}
