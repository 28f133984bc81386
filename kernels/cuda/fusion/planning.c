// The order of a sum follows from the lanes, the team and the shares. They are chosen from the shape, the reduced
// dimensions and the GPU alone; strides only decide how the same elements are found.
#include "kernels/cuda/fusion/planning.h"

#include <string.h>

#include "kernels/cuda/runtime.h"

enum {
  BUSY_BLOCKS = 8, // On each multiprocessor.
  MOST_BLOCKS = 32,
  MOST_GPUS = 64, // As the engine's MAX_GPUS.
  LINE_BYTES = 128,
  LEAST_STEPS_IN_SHARE = 8,
  MOST_SHARES_FOR_MEMBER = 32,
};

typedef struct Planner {
  const Program *program;
  Pass pass;
  unsigned reduced; // A bit for each of the program's dimensions.
  ProgramArray arrays[PROGRAM_MAX_ARRAYS];
} Planner;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// ---- Instructions ----

static void take_instruction(Planner *planner, Instruction instruction, uint8_t *positions, int position) {
  Pass *pass = &planner->pass;
  PassCode *code = &pass->code;
  for (int i = 0; i < instruction.operand_count; i++) {
    instruction.operands[i] = positions[instruction.operands[i]];
  }
  if (instruction.kind == INSTRUCTION_LOAD || instruction_is_output(&instruction)) {
    planner->arrays[code->array_count] = planner->program->arrays[instruction.array];
    pass->arrays[code->array_count].data = planner->arrays[code->array_count].data;
    instruction.array = code->array_count++;
  }
  if (instruction.kind == INSTRUCTION_NUMBER || instruction.kind == INSTRUCTION_REDUCE) {
    double number = planner->program->numbers[instruction.number];
    bool is_float = instruction.kind == INSTRUCTION_NUMBER && instruction.type == DTYPE_FLOAT32;
    pass->numbers[code->number_count] = is_float ? (PassNumber){(float)number} : (PassNumber){.of_double = number};
    instruction.number = code->number_count++;
  }
  if (instruction.kind == INSTRUCTION_REDUCE) {
    code->layout.reductions[code->layout.reduction_count++] =
        (PassReduction){instruction.detail, instruction.type,   (uint8_t)planner->arrays[instruction.array].dtype,
                        instruction.array,  instruction.number, instruction.operands[0]};
  } else {
    positions[position] = code->instruction_count;
    code->instructions[code->instruction_count++] = instruction;
  }
}

// Takes the marked outputs, and what they need.
static void take_instructions(Planner *planner, bool *is_needed) {
  const Program *program = planner->program;
  for (int i = program->instruction_count - 1; i >= 0; i--) {
    for (int k = 0; is_needed[i] && k < program->instructions[i].operand_count; k++) {
      is_needed[program->instructions[i].operands[k]] = true;
    }
  }
  uint8_t positions[PROGRAM_MAX_INSTRUCTIONS] = {0};
  for (int i = 0; i < program->instruction_count; i++) {
    if (is_needed[i]) {
      take_instruction(planner, program->instructions[i], positions, i);
    }
  }
}

// ---- Dimensions ----

static bool continues(const Planner *planner, int own_dim, int program_dim) {
  const Pass *pass = &planner->pass;
  for (int k = 0; k < pass->code.array_count; k++) {
    if (planner->arrays[k].stride[program_dim] != pass->arrays[k].stride[own_dim] * pass->geometry.dims[own_dim].size) {
      return false;
    }
  }
  return true;
}

// Takes the kept or the reduced dimensions, merged where all arrays allow it, and returns how many they make.
static uint8_t take_dims(Planner *planner, bool takes_reduced, int first) {
  Pass *pass = &planner->pass;
  int end = first;
  for (int d = planner->program->ndim - 1; d >= 0; d--) {
    if ((planner->reduced >> d & 1U) != takes_reduced) {
      continue;
    }
    if (end == first || !continues(planner, end - 1, d)) {
      for (int k = 0; k < pass->code.array_count; k++) {
        pass->arrays[k].stride[end] = planner->arrays[k].stride[d];
      }
      pass->geometry.dims[end++].size = 1;
    }
    pass->geometry.dims[end - 1].size *= planner->program->shape[d];
  }
  return (uint8_t)(end - first);
}

static LaneAccess access_of(const PassArray *array, DType dtype, int dim_count) {
  bool is_packed = array->lane_stride == 1 && (uintptr_t)array->data % (PASS_MAX_LANES * dtype_size(dtype)) == 0;
  for (int d = 0; d < dim_count; d++) {
    is_packed &= array->stride[d] % PASS_MAX_LANES == 0;
  }
  return is_packed ? LANES_PACKED : array->lane_stride == 0 ? LANES_REPEATED : LANES_STRIDED;
}

static void form_lanes(Planner *planner) {
  Pass *pass = &planner->pass;
  PassLayout *layout = &pass->code.layout;
  int ndim = planner->program->ndim, dim = layout->reduces_rows ? layout->kept_dims : 0;
  bool may_merge = layout->reduction_count == 0;
  int64_t size = ndim == 0 ? 1 : may_merge ? pass->geometry.dims[dim].size : planner->program->shape[ndim - 1];
  layout->lanes = size % PASS_MAX_LANES == 0 ? PASS_MAX_LANES : 1;
  if (layout->lanes == 1) {
    return;
  }
  pass->geometry.dims[dim].size /= PASS_MAX_LANES;
  for (int k = 0; k < pass->code.array_count; k++) {
    PassArray *array = &pass->arrays[k];
    array->lane_stride = array->stride[dim];
    array->stride[dim] *= PASS_MAX_LANES;
    pass->code.accesses[k] = access_of(array, planner->arrays[k].dtype, layout->kept_dims + layout->reduced_dims);
  }
}

static void measure_dims(Pass *pass) {
  PassGeometry *geometry = &pass->geometry;
  int dim_count = pass->code.layout.kept_dims + pass->code.layout.reduced_dims;
  geometry->kept_count = geometry->reduced_count = 1;
  for (int d = 0; d < dim_count; d++) {
    PassDim *dim = &geometry->dims[d];
    *(d < pass->code.layout.kept_dims ? &geometry->kept_count : &geometry->reduced_count) *= dim->size;
    if (dim->size > 1 && dim->size <= INT32_MAX) {
      dim->shift = 64 - __builtin_clzll((uint64_t)dim->size - 1);
      dim->magic = (uint32_t)(((((uint64_t)1 << dim->shift) - dim->size) << 32) / dim->size + 1);
    }
  }
  pass->code.needs_64_bits = (geometry->kept_count | geometry->reduced_count) > INT32_MAX;
  for (int k = 0; k < pass->code.array_count; k++) {
    int64_t last = pass->arrays[k].lane_stride * (PASS_MAX_LANES - 1);
    for (int d = 0; d < dim_count; d++) {
      last += pass->arrays[k].stride[d] * (geometry->dims[d].size - 1);
    }
    pass->code.needs_64_bits |= last > INT32_MAX;
  }
}

// ---- Threads and blocks ----

static int shift_above(int64_t count, int64_t most) {
  int shift = 0;
  while (((int64_t)1 << shift) < least(count, most)) {
    shift++;
  }
  return shift;
}

// As large as leaves neighbouring threads a cache line to read, and no larger than it takes to fill the GPU.
static int team_shift_of(const Pass *pass) {
  const PassLayout *layout = &pass->code.layout;
  int64_t outputs = pass->geometry.kept_count, count = pass->geometry.reduced_count;
  int line = LINE_BYTES / (int)sizeof(float) / layout->lanes;
  int largest = layout->reduces_rows ? PASS_THREADS : PASS_THREADS >> shift_above(outputs, line);
  int smallest = !layout->reduces_rows ? 1 : count > PASS_THREADS / 2 ? WARP_THREADS : line;
  int64_t busy_threads = (int64_t)cuda_gpu->multiprocessors * BUSY_BLOCKS * PASS_THREADS;
  int least_steps = layout->reduces_rows && count >= line ? 2 : LEAST_STEPS_IN_SHARE; // Joining costs more than a step.
  int shift = shift_above(count / least_steps, largest);
  while ((1 << shift) > smallest && (outputs << shift) / 2 >= busy_threads) {
    shift--;
  }
  return shift;
}

static unsigned *arrivals(void) {
  static unsigned *of_gpu[MOST_GPUS];
  if (!of_gpu[cuda_gpu->index]) {
    void *counts = NULL;
    int64_t bytes = (int64_t)cuda_gpu->multiprocessors * BUSY_BLOCKS * (int64_t)sizeof(unsigned);
    CUDA_CHECK(cudaMalloc(&counts, (size_t)bytes));
    cuda_zero(counts, bytes);
    of_gpu[cuda_gpu->index] = counts;
  }
  return of_gpu[cuda_gpu->index];
}

static void plan_grid(Pass *pass) {
  PassGeometry *geometry = &pass->geometry;
  const PassLayout *layout = &pass->code.layout;
  geometry->team_shift = team_shift_of(pass);
  int64_t teams = PASS_THREADS >> geometry->team_shift, tiles = (geometry->kept_count + teams - 1) / teams;
  int64_t shares = least((int64_t)cuda_gpu->multiprocessors * BUSY_BLOCKS / tiles,
                         (geometry->reduced_count >> geometry->team_shift) / LEAST_STEPS_IN_SHARE);
  shares = least(shares, MOST_SHARES_FOR_MEMBER << geometry->team_shift);
  pass->blocks = (unsigned)least(tiles, (int64_t)cuda_gpu->multiprocessors * MOST_BLOCKS);
  pass->shares = shares > 1 ? (unsigned)shares : 1;
  pass->shared_bytes = layout->reduction_count > 0 ? PASS_THREADS * sizeof(double) : 0;
  if (shares > 1) {
    int64_t totals = geometry->kept_count * layout->reduction_count * (layout->reduces_rows ? 1 : layout->lanes);
    geometry->arrivals = arrivals();
    geometry->partials = cuda_scratch(totals * shares * (int64_t)sizeof(double));
  }
}

// ---- Passes ----

static void plan(Planner *planner, bool *is_needed) {
  Pass *pass = &planner->pass;
  PassLayout *layout = &pass->code.layout;
  memset(pass, 0, sizeof *pass);
  take_instructions(planner, is_needed);
  layout->kept_dims = take_dims(planner, false, 0);
  layout->reduced_dims = take_dims(planner, true, layout->kept_dims);
  layout->reduces_rows = planner->reduced != 0 && planner->reduced >> (planner->program->ndim - 1) != 0;
  form_lanes(planner);
  measure_dims(pass);
  plan_grid(pass);
}

static unsigned reduced_dims_of(const Program *program, const Instruction *reduction) {
  unsigned dims = 0;
  for (int d = 0; d < program->ndim; d++) {
    dims |= (unsigned)(program->arrays[reduction->array].stride[d] == 0) << d;
  }
  return dims;
}

// Marks the reductions of the next pass, and returns whether others remain.
static bool choose_reductions(Planner *planner, bool *is_done, bool *is_needed) {
  const Program *program = planner->program;
  int count = 0;
  bool has_more = false;
  planner->reduced = 0;
  for (int i = 0; i < program->instruction_count; i++) {
    if (program->instructions[i].kind != INSTRUCTION_REDUCE || is_done[i]) {
      continue;
    }
    unsigned dims = reduced_dims_of(program, &program->instructions[i]);
    planner->reduced = count == 0 ? dims : planner->reduced;
    is_done[i] = is_needed[i] = dims == planner->reduced && count < PASS_MAX_REDUCTIONS;
    count += is_done[i];
    has_more |= !is_done[i];
  }
  return has_more;
}

void cuda_for_each_pass(const Program *program, void (*run)(const Pass *pass)) {
  Planner planner = {.program = program};
  bool is_done[PROGRAM_MAX_INSTRUCTIONS] = {0};
  for (bool has_more = true; has_more;) {
    bool is_needed[PROGRAM_MAX_INSTRUCTIONS] = {0};
    has_more = choose_reductions(&planner, is_done, is_needed);
    for (int i = 0; i < program->instruction_count && !has_more; i++) {
      is_needed[i] |= program->instructions[i].kind == INSTRUCTION_STORE;
    }
    plan(&planner, is_needed);
    run(&planner.pass);
  }
}
