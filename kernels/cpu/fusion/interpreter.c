#include "kernels/cpu/fusion/interpreter.h"

#include <string.h>

#include "kernels/cpu/fusion/totals.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/pointwise/formulas.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/elements.h"

enum { NONE = -1 };

// An instruction, as one pass over the tiles runs it.
typedef struct Step {
  Instruction instruction;
  int position;
  int own_register; // Of a reduction: where it combines a cell's tiles.
  int stored_in;    // The array that a formula writes its value to in place of a register, where it can; or NONE.
  FormulaLoop loop; // Of a formula or a reduction.
  const Totals *totals;
} Step;

typedef struct Pass {
  const Program *program;
  const Tiling *tiling;
  int step_count;
  Step steps[PROGRAM_MAX_INSTRUCTIONS];
  int order[MAX_DIMS]; // The dimensions as the cells are counted, from the fastest.
  int64_t cell_count;
  Slicing slicing;
  char *registers;
  int64_t register_bytes, thread_bytes;
} Pass;

// What a register holds of an array. A broadcast operand often needs the same tile again.
typedef struct Loaded {
  const char *from;
  int64_t count, columns;
} Loaded;

// One thread's state.
typedef struct Machine {
  const Pass *pass;
  char *registers;
  int64_t slice;
  const void *values[PROGRAM_MAX_INSTRUCTIONS];
  Loaded loaded[PROGRAM_MAX_ARRAYS];
} Machine;

// ---- Running ----

static void *register_of(const Machine *machine, const Step *step) {
  return machine->registers + step->own_register * machine->pass->register_bytes;
}

static const void *load(Machine *machine, const Step *step, const Box *box) {
  const Tiling *tiling = machine->pass->tiling;
  Region region;
  region_of(&region, &tiling->arrays[step->instruction.array], tiling, box);
  if (region_is_plain(&region, step->instruction.type)) {
    return region.data;
  }
  Loaded *loaded = &machine->loaded[step->instruction.array];
  if (loaded->from != region.data || loaded->count != box->count || loaded->columns != box->extent[0]) {
    region_load(&region, register_of(machine, step), step->instruction.type);
    *loaded = (Loaded){region.data, box->count, box->extent[0]};
  }
  return register_of(machine, step);
}

static const void *apply(const Machine *machine, const Step *step, const Box *box) {
  const Tiling *tiling = machine->pass->tiling;
  const uint8_t *operands = step->instruction.operands;
  const void *const *values = machine->values;
  void *result = register_of(machine, step);
  if (step->stored_in != NONE) {
    Region region;
    region_of(&region, &tiling->arrays[step->stored_in], tiling, box);
    result = region_is_plain(&region, step->instruction.type) ? region.data : result;
  }
  step->loop(result,
             (const void *[]){values[operands[0]], values[operands[1]], values[operands[2]], values[operands[3]]},
             box->count);
  return result;
}

VECTORISED static void round_to_bfloat16(float *result, const float *values, int64_t count) {
  _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {
    result[i] = decode_bfloat16_float(encode_bfloat16_float(values[i]));
  }
}

static const void *convert(const Machine *machine, const Step *step, int64_t count) {
  const Instruction *instruction = &step->instruction;
  DType from = machine->pass->program->instructions[instruction->operands[0]].type, through = instruction->detail;
  void *values = (void *)machine->values[instruction->operands[0]], *result = register_of(machine, step);
  if (from == DTYPE_FLOAT32 && through == DTYPE_BFLOAT16 && instruction->type == DTYPE_FLOAT32) {
    round_to_bfloat16(result, values, count);
    return result;
  }
  Chunk buffer;
  Tile stored = {&buffer, through, 1, 0};
  tile_copy(&stored, &(Tile){values, from, 1, 0}, 1, count);
  tile_copy(&(Tile){result, instruction->type, 1, 0}, &stored, 1, count);
  return result;
}

static void store(const Machine *machine, const Step *step, const Box *box) {
  const Tiling *tiling = machine->pass->tiling;
  const void *values = machine->values[step->instruction.operands[0]];
  Region region;
  region_of(&region, &tiling->arrays[step->instruction.array], tiling, box);
  if (values != region.data) {
    region_store(&region, values, step->instruction.type);
  }
}

// Only a cell's last tile can be shorter than its first, and it then lines up with the start of that.
static void reduce(const Machine *machine, const Step *step, const Box *box, const Box *first, bool is_last) {
  const void *values = machine->values[step->instruction.operands[0]];
  int run_dim = machine->pass->tiling->run_dim;
  bool is_first = box->start[run_dim] == first->start[run_dim];
  if (!step->totals->spans_cell || (is_first && is_last)) {
    totals_add_tile(step->totals, machine->pass->tiling, box, values, machine->slice);
    return;
  }
  void *combined = register_of(machine, step);
  if (is_first) {
    memcpy(combined, values, box->count * dtype_size(step->instruction.type));
  } else {
    step->loop(combined, (const void *[]){combined, values, NULL, NULL}, box->count);
  }
  if (is_last) {
    totals_add_tile(step->totals, machine->pass->tiling, first, combined, machine->slice);
  }
}

static void run_tile(Machine *machine, const Box *box, const Box *first, bool is_last) {
  const Pass *pass = machine->pass;
  for (const Step *step = pass->steps; step < pass->steps + pass->step_count; step++) {
    switch ((InstructionKind)step->instruction.kind) {
    case INSTRUCTION_LOAD:
      machine->values[step->position] = load(machine, step, box);
      break;
    case INSTRUCTION_NUMBER:
      break;
    case INSTRUCTION_APPLY:
      machine->values[step->position] = apply(machine, step, box);
      break;
    case INSTRUCTION_CONVERT:
      machine->values[step->position] = convert(machine, step, box->count);
      break;
    case INSTRUCTION_STORE:
      store(machine, step, box);
      break;
    case INSTRUCTION_REDUCE:
      reduce(machine, step, box, first, is_last);
      break;
    }
  }
}

static void measure_box(Box *box, const Tiling *tiling) {
  box->count = 1;
  for (int d = 0; d < tiling->ndim; d++) {
    box->extent[d] = smaller(tiling->tile_extent[d], tiling->size[d] - box->start[d]);
    box->count *= box->extent[d];
  }
}

static void run_cell(Machine *machine, int64_t cell) {
  const Tiling *tiling = machine->pass->tiling;
  Box first = {0};
  for (int i = 0; i < tiling->ndim && cell > 0; i++) {
    int d = machine->pass->order[i];
    first.start[d] = cell % tiling->cell_count[d] * tiling->cell_extent[d];
    cell /= tiling->cell_count[d];
  }
  measure_box(&first, tiling);
  int dim = tiling->run_dim;
  int64_t step = tiling->tile_extent[dim],
          end = smaller(first.start[dim] + tiling->cell_extent[dim], tiling->size[dim]);
  for (Box box = first; box.start[dim] < end; box.start[dim] += step) {
    if (box.start[dim] + step > end) {
      measure_box(&box, tiling);
    }
    run_tile(machine, &box, &first, box.start[dim] + step >= end);
  }
}

static void start_machine(Machine *machine, const Pass *pass) {
  machine->pass = pass;
  machine->registers = pass->registers + parallel_thread_index() * pass->thread_bytes;
  machine->slice = 0;
  machine->values[0] = NULL; // Unused operands name it.
  memset(machine->loaded, 0, sizeof machine->loaded);
  for (const Step *step = pass->steps; step < pass->steps + pass->step_count; step++) {
    if (step->instruction.kind == INSTRUCTION_NUMBER) {
      void *values = register_of(machine, step);
      Tile number = {(void *)&pass->program->numbers[step->instruction.number], DTYPE_FLOAT64, 0, 0};
      tile_copy(&(Tile){values, step->instruction.type, 1, 0}, &number, 1, TILE_ELEMENTS);
      machine->values[step->position] = values;
    }
  }
}

static void run_cells(void *context, int64_t begin, int64_t end) {
  Machine machine;
  start_machine(&machine, context);
  for (int64_t cell = begin; cell < end; cell++) {
    run_cell(&machine, cell);
  }
}

static void run_slices(void *context, int64_t begin, int64_t end) {
  const Pass *pass = context;
  int64_t length = pass->tiling->cell_count[pass->slicing.dim], inside = pass->cell_count / length;
  Machine machine;
  start_machine(&machine, pass);
  for (machine.slice = begin; machine.slice < end; machine.slice++) {
    int64_t stop = (machine.slice + 1) * length / pass->slicing.count * inside;
    for (int64_t cell = machine.slice * length / pass->slicing.count * inside; cell < stop; cell++) {
      run_cell(&machine, cell);
    }
  }
}

// ---- Planning ----

static Formula combining_formula(Reduction reduction) {
  return reduction == REDUCE_SUM ? FORMULA_add : reduction == REDUCE_MAX ? FORMULA_maximum : FORMULA_minimum;
}

// Takes the chosen outputs and what they need. Returns the number of registers: a formula's is free again after its
// last use, and the others keep theirs from tile to tile.
static int choose_steps(Pass *pass, const bool *is_chosen, Totals *const *totals) {
  const Program *program = pass->program;
  int last_use[PROGRAM_MAX_INSTRUCTIONS] = {0}, register_count = 0, free_count = 0;
  int free_registers[PROGRAM_MAX_INSTRUCTIONS];
  Step *steps[PROGRAM_MAX_INSTRUCTIONS];
  for (int i = program->instruction_count - 1; i >= 0; i--) {
    for (int k = 0; (is_chosen[i] || last_use[i]) && k < program->instructions[i].operand_count; k++) {
      int *use = &last_use[program->instructions[i].operands[k]];
      *use = *use ? *use : i;
    }
  }
  pass->step_count = 0;
  for (int i = 0; i < program->instruction_count; i++) {
    const Instruction *instruction = &program->instructions[i];
    if (!is_chosen[i] && !last_use[i]) {
      continue;
    }
    Step *step = steps[i] = &pass->steps[pass->step_count++];
    *step = (Step){*instruction, i, NONE, NONE, NULL, totals[i]};
    for (int k = 0; k < instruction->operand_count; k++) {
      Step *operand = steps[instruction->operands[k]];
      bool is_temporary =
          operand->instruction.kind == INSTRUCTION_APPLY || operand->instruction.kind == INSTRUCTION_CONVERT;
      if (is_temporary && last_use[operand->position] == i) {
        free_registers[free_count++] = operand->own_register;
        last_use[operand->position] = 0;
      }
    }
    if (instruction->kind == INSTRUCTION_STORE) {
      steps[instruction->operands[0]]->stored_in = instruction->array;
    } else if (instruction->kind == INSTRUCTION_APPLY || instruction->kind == INSTRUCTION_CONVERT) {
      step->own_register = free_count > 0 ? free_registers[--free_count] : register_count++;
    } else {
      step->own_register = register_count++;
    }
    if (instruction->kind == INSTRUCTION_APPLY || instruction->kind == INSTRUCTION_REDUCE) {
      step->loop =
          formula_loop(totals[i] ? combining_formula(instruction->detail) : instruction->detail, instruction->type);
    }
  }
  return register_count;
}

// The slicing that some reduction's bits depend on; or else one along the longest dimension that the first one keeps.
// Its count is 0 if cells can be shared in any way.
static Slicing choose_slicing(const Pass *pass, const bool *is_left, Totals *const *totals) {
  Slicing slicing = {0, 0};
  for (int i = 0; i < pass->program->instruction_count; i++) {
    if (!is_left[i] || !totals[i] || !totals[i]->spans_cells) {
      continue;
    }
    if (totals[i]->slicing.count > 1) {
      return totals[i]->slicing;
    }
    bool is_first = slicing.count == 0;
    slicing.count += is_first;
    for (int d = 0; d < pass->tiling->ndim && is_first && parallel_threads() > 1; d++) {
      if (totals[i]->output->stride[d] != 0 && pass->tiling->cell_count[d] > slicing.count) {
        slicing = (Slicing){d, pass->tiling->cell_count[d]};
      }
    }
  }
  return slicing;
}

// Runs those of the outputs that are left which can share a slicing. Returns whether any others remain.
static bool run_pass(Pass *pass, bool *is_left, Totals *const *totals) {
  const Tiling *tiling = pass->tiling;
  bool is_chosen[PROGRAM_MAX_INSTRUCTIONS], has_more = false;
  pass->slicing = choose_slicing(pass, is_left, totals);
  for (int i = 0; i < pass->program->instruction_count; i++) {
    is_chosen[i] = is_left[i] && (!totals[i] || totals_allow(totals[i], pass->slicing));
    is_left[i] &= !is_chosen[i];
    has_more |= is_left[i];
  }
  choose_steps(pass, is_chosen, totals);
  int64_t work = pass->step_count;
  int outermost = pass->slicing.count > 1 ? pass->slicing.dim : tiling->ndim - 1;
  pass->cell_count = 1;
  for (int d = 0; d < tiling->ndim; d++) {
    pass->order[d == outermost ? tiling->ndim - 1 : d - (d > outermost)] = d;
    pass->cell_count *= tiling->cell_count[d];
    work *= tiling->size[d];
  }
  // A light loop has two loads, a formula and a store.
  int64_t parts = pass->slicing.count ? pass->slicing.count : pass->cell_count;
  parallel_for(parts, parallel_grain(work / 4 / parts), pass->slicing.count ? run_slices : run_cells, pass);
  return has_more;
}

void cpu_run_program(const Program *program, void *(*take_scratch)(int64_t bytes)) {
  bool is_left[PROGRAM_MAX_INSTRUCTIONS], has_reduction = false;
  DType widest = DTYPE_FLOAT32;
  for (int i = 0; i < program->instruction_count; i++) {
    is_left[i] = instruction_is_output(&program->instructions[i]);
    has_reduction |= program->instructions[i].kind == INSTRUCTION_REDUCE;
    widest = program->instructions[i].type == DTYPE_FLOAT64 ? DTYPE_FLOAT64 : widest;
  }
  Tiling tiling;
  tiling_plan(&tiling, program, has_reduction);

  Totals reductions[PROGRAM_MAX_ARRAYS], *totals[PROGRAM_MAX_INSTRUCTIONS];
  int reduction_count = 0;
  int64_t total_bytes = 0;
  for (int i = 0; i < program->instruction_count; i++) {
    const Instruction *instruction = &program->instructions[i];
    totals[i] = instruction->kind == INSTRUCTION_REDUCE ? &reductions[reduction_count++] : NULL;
    if (totals[i]) {
      totals_plan(totals[i], &tiling, instruction, program->numbers[instruction->number]);
      total_bytes += totals_bytes(totals[i]);
    }
  }

  Pass pass;
  pass.program = program;
  pass.tiling = &tiling;
  pass.register_bytes = TILE_ELEMENTS * dtype_size(widest);
  pass.thread_bytes = choose_steps(&pass, is_left, totals) * pass.register_bytes;
  pass.registers = take_scratch(parallel_threads() * pass.thread_bytes + total_bytes);
  char *room = pass.registers + parallel_threads() * pass.thread_bytes;
  for (int r = 0; r < reduction_count; room += totals_bytes(&reductions[r++])) {
    reductions[r].all.data = room;
    totals_start(&reductions[r]);
  }
  while (run_pass(&pass, is_left, totals)) {
  }
  for (int r = 0; r < reduction_count; r++) {
    totals_finish(&reductions[r], &tiling);
  }
}
