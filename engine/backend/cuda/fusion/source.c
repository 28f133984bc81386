#include "backend/cuda/fusion/source.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/math/elements.h"

#define FORMULA_NAME(name, inputs, domain, expression) #name,
static const char *const FORMULA_NAMES[] = {FORMULAS(FORMULA_NAME)};

#define DTYPE_NAME(name, enumerator, Stored, Own, unused) [enumerator] = #enumerator,
#define STORED_NAME(name, enumerator, Stored, Own, unused) [enumerator] = #Stored,
static const char *const DTYPE_NAMES[] = {ELEMENT_TYPES(DTYPE_NAME, )};
static const char *const STORED_NAMES[] = {ELEMENT_TYPES(STORED_NAME, )};

static const char *const ACCESS_NAMES[] = {
    [LANES_STRIDED] = "LANES_STRIDED", [LANES_PACKED] = "LANES_PACKED", [LANES_REPEATED] = "LANES_REPEATED"};

static void write_layout(FILE *text, const PassLayout *layout) {
  fprintf(text, "  const PassLayout layout = {%d, %d, %d, %d, %d, {", layout->lanes, layout->kept_dims,
          layout->reduced_dims, layout->reduces_rows, layout->reduction_count);
  for (int r = 0; r < layout->reduction_count; r++) {
    const PassReduction *reduction = &layout->reductions[r];
    fprintf(text, "{%d, %d, %d, %d, %d, %d}, ", reduction->kind, reduction->type, reduction->dtype, reduction->array,
            reduction->number, reduction->operand);
  }
  fputs("}};\n", text);
}

static void write_transfers(FILE *text, const PassCode *code, InstructionKind kind) {
  for (int i = 0; i < code->instruction_count; i++) {
    const Instruction *instruction = &code->instructions[i];
    if (instruction->kind == kind) {
      fprintf(text, "    %s_lanes<%s, %s, %s>(v%d, arrays.at[%d], place);\n",
              kind == INSTRUCTION_LOAD ? "load" : "store", STORED_NAMES[instruction->detail],
              DTYPE_NAMES[instruction->detail], ACCESS_NAMES[code->accesses[instruction->array]],
              kind == INSTRUCTION_LOAD ? i : instruction->operands[0], instruction->array);
    }
  }
}

static void write_computation(FILE *text, const Instruction *instruction, int position) {
  const char *type = STORED_NAMES[instruction->type];
  if (instruction->kind == INSTRUCTION_NUMBER) {
    fprintf(text, "      v%d[lane] = numbers.at[%d].of_%s;\n", position, instruction->number, type);
  } else if (instruction->kind == INSTRUCTION_CONVERT) {
    fprintf(text, "      v%d[lane] = convert_through<%s>(%s, v%d[lane]);\n", position, type,
            DTYPE_NAMES[instruction->detail], instruction->operands[0]);
  } else if (instruction->kind == INSTRUCTION_APPLY) {
    fprintf(text, "      v%d[lane] = formula_%s<%s>(", position, FORMULA_NAMES[instruction->detail], type);
    for (int k = 0; k < instruction->operand_count; k++) {
      fprintf(text, "%sv%d[lane]", k > 0 ? ", " : "", instruction->operands[k]);
    }
    fputs(");\n", text);
  }
}

// All loads come first, so that they are under way together.
static void write_body(FILE *text, const PassCode *code) {
  const PassLayout *layout = &code->layout;
  for (int i = 0; i < code->instruction_count; i++) {
    if (code->instructions[i].kind != INSTRUCTION_STORE) {
      fprintf(text, "    %s v%d[%d];\n", STORED_NAMES[code->instructions[i].type], i, layout->lanes);
    }
  }
  write_transfers(text, code, INSTRUCTION_LOAD);
  fprintf(text, "#pragma unroll\n    for (int lane = 0; lane < %d; lane++) {\n", layout->lanes);
  for (int i = 0; i < code->instruction_count; i++) {
    write_computation(text, &code->instructions[i], i);
  }
  for (int r = 0; r < layout->reduction_count; r++) {
    fprintf(text, "      take(totals[%d], %d, lane, v%d[lane]);\n", r, layout->reductions[r].kind,
            layout->reductions[r].operand);
  }
  fputs("    }\n", text);
  write_transfers(text, code, INSTRUCTION_STORE);
}

char *pass_source(const PassCode *code) {
  char *source = NULL;
  size_t bytes = 0;
  FILE *text = open_memstream(&source, &bytes);
  if (!text) {
    return NULL;
  }
  fprintf(text,
          "#include \"kernels/cuda/fusion/compiled.cuh\"\n"
          "typedef %s Index;\n"
          "extern \"C\" __global__ void __launch_bounds__(PASS_THREADS) " PASS_KERNEL_NAME "(\n"
          "    const __grid_constant__ PassGeometry geometry,\n"
          "    const __grid_constant__ Parameters<PassArray, %d> arrays,\n"
          "    const __grid_constant__ Parameters<PassNumber, %d> numbers) {\n",
          code->needs_64_bits ? "int64_t" : "uint32_t", code->array_count,
          code->number_count > 0 ? code->number_count : 1);
  write_layout(text, &code->layout);
  fputs("  auto body = [&](const Place<Index> &place, Total *totals) {\n", text);
  write_body(text, code);
  fprintf(text, "  };\n  %s;\n}\n",
          code->layout.reduction_count > 0 ? "reduce_pass<Index>(layout, geometry, arrays.at, numbers.at, body)"
                                           : "map_pass<Index>(layout, geometry, body)");
  bool has_failed = ferror(text);
  if (fclose(text) != 0 || has_failed) {
    free(source);
    return NULL;
  }
  return source;
}
