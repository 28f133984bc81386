#include "kernels/cpu/fusion/interpreter.h"

#include "kernels/cpu/fusion/schedule.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/tile.h"

// Fewer are likely to be in the second-level cache, and the processor keeps up with lighter work by itself.
enum { LEAST_ELEMENTS_FETCHED = 1 << 19, LEAST_COST_FETCHED = 4 };

// A stage is run in parts of whole blocks, also of the interleaved loops.
static const int64_t PART_ELEMENTS = 128;

// One walk over the tiles.
typedef struct Pass {
  const Program *program;
  const Tiling *tiling;
  Totals *const *totals; // For each instruction that is a reduction.
  Schedule schedule;
  bool fetches_ahead;
  bool is_plain_sum;   // It only loads float32 tiles and combines them.
  int order[MAX_DIMS]; // The dimensions as the cells are counted, from the fastest.
  int64_t cell_count;
  Slicing slicing;
  char *registers;
  int64_t register_bytes, thread_bytes;
} Pass;

// Where the current tile lies in an array that is loaded or stored.
typedef struct Cursor {
  Region region;
  int64_t step_bytes;   // To the next tile of the cell.
  TileValues *in_place; // The value whose tile is the region itself, if there is one.
  int position;         // Of its instruction.

  // What a load's register holds. A broadcast operand often needs the same tile again.
  const char *loaded_from;
  int64_t loaded_count, loaded_columns;
  int64_t row_length;
} Cursor;

// The next tile of an array, where that is one stretch of memory.
typedef struct Stream {
  const Cursor *cursor;
  int64_t part_bytes;
} Stream;

// One thread's state.
typedef struct Machine {
  const Pass *pass;
  char *registers;
  int64_t slice;
  Box box, first_box; // The second is the first of the cell.
  TileValues values[PROGRAM_MAX_INSTRUCTIONS];
  Cursor cursors[PROGRAM_MAX_ARRAYS]; // For each of the schedule's moves.
  int stream_count, fetched_parts;
  Stream streams[PROGRAM_MAX_ARRAYS];
} Machine;

static const Instruction *instruction_at(const Machine *machine, int position) {
  return &machine->pass->program->instructions[position];
}

static TileValues register_of(const Machine *machine, int position) {
  const Pass *pass = machine->pass;
  return (TileValues){machine->registers + pass->schedule.steps[position].own_register * pass->register_bytes, -1};
}

// ---- One tile ----

static void load(Machine *machine, Cursor *cursor) {
  const Box *box = &machine->box;
  if (cursor->loaded_from != cursor->region.data || cursor->loaded_count != box->count ||
      cursor->loaded_columns != box->extent[0]) {
    region_load(&cursor->region, machine->values[cursor->position].data,
                instruction_at(machine, cursor->position)->type, cursor->row_length);
    cursor->loaded_from = cursor->region.data;
    cursor->loaded_count = box->count;
    cursor->loaded_columns = box->extent[0];
  }
}

// Memory would otherwise stand idle while the formulas run, since each tile is read in one burst.
static void fetch_part(Machine *machine) {
  for (const Stream *stream = machine->streams; stream < machine->streams + machine->stream_count; stream++) {
    const char *part =
        stream->cursor->region.data + stream->cursor->step_bytes + machine->fetched_parts * stream->part_bytes;
    for (int64_t offset = 0; offset < stream->part_bytes; offset += 2 * (int64_t)CACHE_LINE_BYTES) {
      __builtin_prefetch(part + offset);
      __builtin_prefetch(part + offset + CACHE_LINE_BYTES);
    }
  }
  machine->fetched_parts++;
}

static void *tile_at(const Machine *machine, int position, int64_t element) {
  const TileValues *values = &machine->values[position];
  return values->data + ((element * dtype_size(instruction_at(machine, position)->type)) & values->mask);
}

static void run_instruction(const Machine *machine, int position, int64_t begin, int64_t end) {
  const Instruction *instruction = instruction_at(machine, position);
  void *result = tile_at(machine, position, begin), *inputs[MAP_MAX_INPUTS] = {NULL};
  for (int k = 0; k < instruction->operand_count; k++) {
    inputs[k] = tile_at(machine, instruction->operands[k], begin);
  }
  if (instruction->kind == INSTRUCTION_CONVERT) {
    Chunk buffer;
    Tile stored = {&buffer, instruction->detail, 1, 0};
    tile_copy(&stored, &(Tile){inputs[0], instruction_at(machine, instruction->operands[0])->type, 1, 0}, 1,
              end - begin);
    tile_copy(&(Tile){result, instruction->type, 1, 0}, &stored, 1, end - begin);
    return;
  }
  inputs[1] = instruction->kind == INSTRUCTION_REDUCE ? result : inputs[1];
  machine->pass->schedule.steps[position].loop(result, (const void *const *)inputs, end - begin);
}

static void run_stage(const Machine *machine, const Stage *stage, int64_t begin, int64_t end) {
  int64_t done = stage->chain ? end - end % CHAIN_BLOCK : begin;
  if (done > begin) {
    chain_run(stage->chain, machine->values, begin, done);
  }
  for (int i = 0; i < stage->count && done < end; i++) {
    run_instruction(machine, stage->positions[i], done, end);
  }
}

static void run_stages(Machine *machine) {
  const Schedule *schedule = &machine->pass->schedule;
  int64_t count = machine->box.count;
  machine->fetched_parts = machine->stream_count ? 0 : TILE_PARTS;
  for (const Stage *stage = schedule->stages; stage < schedule->stages + schedule->stage_count; stage++) {
    int parts = stage->fetched_parts - machine->fetched_parts;
    int64_t length = parts > 1 ? ceil_div(count, parts * PART_ELEMENTS) * PART_ELEMENTS : count;
    for (int64_t begin = 0; begin < count; begin += length) {
      if (machine->fetched_parts < stage->fetched_parts) {
        fetch_part(machine);
      }
      run_stage(machine, stage, begin, smaller(begin + length, count));
    }
  }
}

// Only a cell's last tile can be shorter than its first, and it then lines up with the start of that.
static void run_tile(Machine *machine, bool is_last) {
  const Pass *pass = machine->pass;
  const Schedule *schedule = &pass->schedule;
  Cursor *cursors_end = machine->cursors + schedule->moves.count;
  for (Cursor *cursor = machine->cursors; cursor < cursors_end; cursor++) {
    if (cursor->in_place) {
      cursor->in_place->data = cursor->region.data;
    } else if (instruction_at(machine, cursor->position)->kind == INSTRUCTION_LOAD) {
      load(machine, cursor);
    }
  }
  run_stages(machine);
  for (int i = 0; i < schedule->reductions.count; i++) {
    int position = schedule->reductions.at[i];
    const Totals *totals = pass->totals[position];
    if (!totals->spans_cell) {
      const void *values = machine->values[instruction_at(machine, position)->operands[0]].data;
      totals_add_tile(totals, pass->tiling, &machine->box, values, machine->slice);
    } else if (is_last) {
      totals_add_tile(totals, pass->tiling, &machine->first_box, machine->values[position].data, machine->slice);
    }
  }
  for (Cursor *cursor = machine->cursors; cursor < cursors_end; cursor++) {
    const Instruction *instruction = instruction_at(machine, cursor->position);
    if (!cursor->in_place && instruction->kind == INSTRUCTION_STORE) {
      region_store(&cursor->region, machine->values[instruction->operands[0]].data, instruction->type);
    }
    cursor->region.data += cursor->step_bytes;
  }
}

// ---- Cells ----

static void place_cursor(Machine *machine, Cursor *cursor) {
  const Pass *pass = machine->pass;
  const Instruction *instruction = instruction_at(machine, cursor->position);
  const ProgramArray *array = &pass->tiling->arrays[instruction->array];
  Region *region = &cursor->region;
  int dim = pass->tiling->run_dim;
  region_of(region, array, pass->tiling, &machine->box);
  cursor->step_bytes = array->stride[dim] * pass->tiling->tile_extent[dim] * dtype_size(array->dtype);
  int along = region->stride[0] == 0; // A column that is repeated along the rows is one stretch too.
  if (pass->fetches_ahead && cursor->step_bytes != 0 && region->ndim == along + 1 && region->stride[along] == 1) {
    int64_t bytes = region->size[along] * dtype_size(array->dtype);
    // A single stage reads steadily. If the tiles also adjoin, the processor does better by itself.
    if (pass->schedule.stage_count > 1 || cursor->step_bytes != bytes) {
      machine->streams[machine->stream_count++] = (Stream){cursor, bytes / TILE_PARTS};
    }
  }
  bool is_load = instruction->kind == INSTRUCTION_LOAD;
  int value = is_load ? cursor->position : instruction->operands[0];
  const Step *step = &pass->schedule.steps[value];
  cursor->in_place = NULL;
  if (is_load || step->direct_store == cursor->position) {
    machine->values[value] = register_of(machine, value);
    cursor->in_place = region_is_plain(region, instruction->type) ? &machine->values[value] : NULL;
  }
  // Where a row repeats one element, chains can read its first block again and again.
  int64_t length = cursor->row_length = region->size[0];
  bool has_masked_rows = region->ndim == 1 || (length > CHAIN_BLOCK && (length & (length - 1)) == 0);
  if (is_load && !step->needs_all && region->stride[0] == 0 && has_masked_rows) {
    region->size[0] = CHAIN_BLOCK;
    machine->values[value].mask = region->ndim == 1 ? 0 : -length * (int64_t)sizeof(float);
  }
}

// For a box that has its start.
static void enter_box(Machine *machine) {
  const Tiling *tiling = machine->pass->tiling;
  Box *box = &machine->box;
  box->count = 1;
  for (int d = 0; d < tiling->ndim; d++) {
    box->extent[d] = smaller(tiling->tile_extent[d], tiling->size[d] - box->start[d]);
    box->count *= box->extent[d];
  }
  machine->stream_count = 0;
  for (int i = 0; i < machine->pass->schedule.moves.count; i++) {
    place_cursor(machine, &machine->cursors[i]);
  }
}

static void fill_register(const Machine *machine, int position, double value, int64_t count) {
  tile_copy(&(Tile){machine->values[position].data, instruction_at(machine, position)->type, 1, 0},
            &(Tile){&value, DTYPE_FLOAT64, 0, 0}, 1, count);
}

// It leaves only a short tile at the end of the cell.
static void sum_whole_tiles(Machine *machine, int64_t end) {
  const Pass *pass = machine->pass;
  const Cursor *input = &machine->cursors[0];
  int position = pass->schedule.reductions.at[0], dim = pass->tiling->run_dim;
  float *sums = (float *)machine->values[position].data;
  int64_t count = (end - machine->box.start[dim]) / pass->tiling->tile_extent[dim];
  totals_combine_tiles(sums, (const float *)input->region.data, input->step_bytes / (int64_t)sizeof(float), count,
                       machine->box.count);
  machine->box.start[dim] += count * pass->tiling->tile_extent[dim];
  if (machine->box.start[dim] == end) {
    totals_add_tile(pass->totals[position], pass->tiling, &machine->first_box, sums, machine->slice);
  }
}

static void run_cell(Machine *machine, int64_t cell) {
  const Pass *pass = machine->pass;
  const Tiling *tiling = pass->tiling;
  int64_t *start = machine->box.start;
  for (int i = 0; i < tiling->ndim; i++) {
    int d = pass->order[i];
    start[d] = cell % tiling->cell_count[d] * tiling->cell_extent[d];
    cell /= tiling->cell_count[d];
  }
  enter_box(machine);
  machine->first_box = machine->box;
  for (int i = 0; i < pass->schedule.reductions.count; i++) {
    int position = pass->schedule.reductions.at[i];
    if (pass->totals[position]->spans_cell) {
      fill_register(machine, position, pass->totals[position]->accumulator->neutral.real, machine->box.count);
    }
  }
  int dim = tiling->run_dim;
  int64_t step = tiling->tile_extent[dim], end = smaller(start[dim] + tiling->cell_extent[dim], tiling->size[dim]);
  if (pass->is_plain_sum && machine->cursors[0].in_place) {
    sum_whole_tiles(machine, end);
  }
  for (; start[dim] < end; start[dim] += step) {
    if (start[dim] + step > end) {
      enter_box(machine);
    }
    run_tile(machine, start[dim] + step >= end);
  }
}

static void start_machine(Machine *machine, const Pass *pass) {
  const Schedule *schedule = &pass->schedule;
  machine->pass = pass;
  machine->registers = pass->registers + parallel_thread_index() * pass->thread_bytes;
  machine->slice = 0;
  machine->values[0] = (TileValues){machine->registers, 0}; // Operations without a value name it.
  for (int i = 0; i < schedule->work.count; i++) {
    machine->values[schedule->work.at[i]] = register_of(machine, schedule->work.at[i]);
  }
  for (int i = 0; i < schedule->moves.count; i++) {
    machine->cursors[i].position = schedule->moves.at[i];
    machine->cursors[i].loaded_from = NULL;
  }
  for (int i = 0; i < schedule->numbers.count; i++) {
    int position = schedule->numbers.at[i];
    bool needs_all = schedule->steps[position].needs_all;
    machine->values[position] = (TileValues){register_of(machine, position).data, needs_all ? -1 : 0};
    fill_register(machine, position, pass->program->numbers[instruction_at(machine, position)->number],
                  needs_all ? TILE_ELEMENTS : CHAIN_BLOCK);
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

// ---- Passes ----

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
static bool run_pass(Pass *pass, bool *is_left, bool is_scheduled) {
  Totals *const *totals = pass->totals;
  const Tiling *tiling = pass->tiling;
  bool is_chosen[PROGRAM_MAX_INSTRUCTIONS], has_more = false;
  pass->slicing = choose_slicing(pass, is_left, totals);
  for (int i = 0; i < pass->program->instruction_count; i++) {
    is_chosen[i] = is_left[i] && (!totals[i] || totals_allow(totals[i], pass->slicing));
    is_left[i] &= !is_chosen[i];
    has_more |= is_left[i];
  }
  if (!is_scheduled || has_more) {
    schedule_plan(&pass->schedule, pass->program, is_chosen, totals);
  }
  int64_t element_count = 1;
  int outermost = pass->slicing.count > 1 ? pass->slicing.dim : tiling->ndim - 1;
  for (int d = 0; d < tiling->ndim; d++) {
    pass->order[d == outermost ? tiling->ndim - 1 : d - (d > outermost)] = d;
    element_count *= tiling->size[d];
  }
  const Schedule *schedule = &pass->schedule;
  pass->fetches_ahead =
      element_count * schedule->moves.count >= LEAST_ELEMENTS_FETCHED && schedule->cost >= LEAST_COST_FETCHED;
  pass->is_plain_sum = pass->program->instruction_count == 2 && schedule->moves.count == 1 &&
                       schedule->stage_count == 1 && schedule->stages[0].chain;
  // A light loop has two loads, a formula and a store.
  int64_t parts = pass->slicing.count ? pass->slicing.count : pass->cell_count;
  parallel_for(parts, parallel_grain(element_count / parts * (schedule->moves.count + schedule->cost) / 4),
               pass->slicing.count ? run_slices : run_cells, pass);
  return has_more;
}

void cpu_run_program(const Program *program, void *(*take_scratch)(int64_t bytes)) {
  bool is_left[PROGRAM_MAX_INSTRUCTIONS] = {false}, has_reduction = false;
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
  pass.totals = totals;
  schedule_plan(&pass.schedule, program, is_left, totals);
  // A later pass has fewer outputs, but may use its registers in another way.
  bool may_take_several = reduction_count > 0 && program->array_count > 2;
  pass.thread_bytes =
      (may_take_several ? program->instruction_count : pass.schedule.register_count) * pass.register_bytes;
  pass.cell_count = 1;
  for (int d = 0; d < tiling.ndim; d++) {
    pass.cell_count *= tiling.cell_count[d];
  }
  int64_t all_register_bytes = smaller(parallel_threads(), pass.cell_count) * pass.thread_bytes;
  pass.registers = take_scratch(all_register_bytes + total_bytes);
  char *room = pass.registers + all_register_bytes;
  for (int r = 0; r < reduction_count; room += totals_bytes(&reductions[r++])) {
    reductions[r].all.data = room;
    totals_start(&reductions[r]);
  }
  for (bool is_first = true; run_pass(&pass, is_left, is_first);) {
    is_first = false;
  }
  for (int r = 0; r < reduction_count; r++) {
    totals_finish(&reductions[r], &tiling);
  }
}
