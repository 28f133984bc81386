#include "kernels/cpu/fusion/chains.h"

#include "kernels/cpu/parallel.h"

// In the comments, a is the accumulator and v the value.
typedef enum Code {
  END,
  GET,        // a = v
  PUT,        // v = a
  ACCUMULATE, // v += a
  ADD,
  SUB,
  MUL,

  // The rest are rarer.
  SUB_FROM, // a = v - a
  DIV,
  DIV_INTO,       // a = v / a
  MUL_COMPLEMENT, // a *= 1 - v
  MUL_TANH_SLOPE, // a *= 1 - v * v
  EQ,
  NE,
  LT,
  LE,
  GT,
  GE,
  AND,
  OR,
  GATE,  // a = v <= 0 ? 0 : a
  WHERE, // a = a != 0 ? v : w
  ELSE,  // It only names that w.

  // These have no value.
  SQUARE,
  NEG,
  ABS,
  RELU,
  IS_NAN,
  ROUND_TO_BFLOAT16,
} Code;

// ---- Compiling ----

// A formula of kernels/math/formulas.h, rounded in the same places. Here `value` is the position of an operand.
typedef struct Expansion {
  ChainOperation operations[MOST_OPERATIONS_OF_INSTRUCTION];
} Expansion;

static const Expansion expansions[FORMULA_COUNT] = {
    [FORMULA_neg] = {{{GET, 0}, {NEG, 0}}},
    [FORMULA_abs] = {{{GET, 0}, {ABS, 0}}},
    [FORMULA_relu] = {{{GET, 0}, {RELU, 0}}},
    [FORMULA_isnan] = {{{GET, 0}, {IS_NAN, 0}}},
    [FORMULA_eq] = {{{GET, 0}, {EQ, 1}}},
    [FORMULA_ne] = {{{GET, 0}, {NE, 1}}},
    [FORMULA_lt] = {{{GET, 0}, {LT, 1}}},
    [FORMULA_le] = {{{GET, 0}, {LE, 1}}},
    [FORMULA_gt] = {{{GET, 0}, {GT, 1}}},
    [FORMULA_ge] = {{{GET, 0}, {GE, 1}}},
    [FORMULA_logical_and] = {{{GET, 0}, {AND, 1}}},
    [FORMULA_logical_or] = {{{GET, 0}, {OR, 1}}},
    [FORMULA_relu_backward] = {{{GET, 0}, {GATE, 1}}},
    [FORMULA_where] = {{{GET, 0}, {WHERE, 1}, {ELSE, 2}}},
    [FORMULA_add] = {{{GET, 0}, {ADD, 1}}},
    [FORMULA_sub] = {{{GET, 0}, {SUB, 1}}},
    [FORMULA_mul] = {{{GET, 0}, {MUL, 1}}},
    [FORMULA_div] = {{{GET, 0}, {DIV, 1}}},
    [FORMULA_tanh_backward] = {{{GET, 0}, {MUL_TANH_SLOPE, 1}}},
    [FORMULA_sigmoid_backward] = {{{GET, 0}, {MUL, 1}, {MUL_COMPLEMENT, 1}}},
    [FORMULA_triple_product] = {{{GET, 0}, {MUL, 1}, {MUL, 2}}},
    [FORMULA_add_scaled] = {{{GET, 1}, {MUL, 2}, {ADD, 0}}},
    [FORMULA_addcmul] = {{{GET, 3}, {MUL, 1}, {MUL, 2}, {ADD, 0}}},
    [FORMULA_addcdiv] = {{{GET, 3}, {MUL, 1}, {DIV, 2}, {ADD, 0}}},
    [FORMULA_normalize] = {{{GET, 0}, {SUB, 1}, {MUL, 2}, {ADD, 3}}},
};

// It is empty if there is none.
static const Expansion *expansion_of(const Program *program, const Instruction *instruction) {
  static const Expansion rounding = {{{GET, 0}, {ROUND_TO_BFLOAT16, 0}}}, sum = {{{GET, 0}, {ACCUMULATE, 0}}}, none;
  if (instruction->type != DTYPE_FLOAT32 || program->instructions[instruction->operands[0]].type != DTYPE_FLOAT32) {
    return &none;
  }
  switch (instruction->kind) {
  case INSTRUCTION_APPLY:
    return &expansions[instruction->detail];
  case INSTRUCTION_CONVERT:
    return instruction->detail == DTYPE_BFLOAT16 ? &rounding : &none;
  case INSTRUCTION_REDUCE:
    return instruction->detail == REDUCE_SUM ? &sum : &none;
  default:
    return &none;
  }
}

bool can_be_chained(const Program *program, int position) {
  return expansion_of(program, &program->instructions[position])->operations[0].code != END;
}

// The same operation with its two sides exchanged, or END.
static Code mirrored(Code code) {
  return code == ADD || code == MUL || code == AND || code == OR ? code
         : code == SUB                                           ? SUB_FROM
         : code == DIV                                           ? DIV_INTO
                                                                 : END;
}

// Writes the operations of one instruction, while the accumulator holds the value `held`. Returns their number.
static int expand(ChainOperation *operations, const Program *program, int position, int held) {
  const Instruction *instruction = &program->instructions[position];
  const ChainOperation *pattern = expansion_of(program, instruction)->operations;
  uint8_t first = instruction->operands[pattern[0].value], second = instruction->operands[pattern[1].value];
  int count = 0;
  if (first != held && second == held && mirrored(pattern[1].code) != END) {
    operations[count++] = (ChainOperation){mirrored(pattern[1].code), first};
  } else {
    if (first != held) {
      operations[count++] = (ChainOperation){GET, first};
    }
    Code code = pattern[1].code == MUL && first == second ? SQUARE : pattern[1].code;
    operations[count++] = (ChainOperation){code, code == ACCUMULATE ? position : second};
  }
  for (pattern += 2; pattern->code != END; pattern++) {
    operations[count++] = (ChainOperation){pattern->code, instruction->operands[pattern->value]};
  }
  return count;
}

static int held_after(const Program *program, int position) {
  const Instruction *instruction = &program->instructions[position];
  return instruction->kind == INSTRUCTION_REDUCE ? instruction->operands[0] : position;
}

int chain_compile(ChainOperation *operations, const Program *program, const int *positions, int count,
                  const bool *is_needed_later) {
  bool is_read[PROGRAM_MAX_INSTRUCTIONS] = {false};
  for (int i = 0, held = -1; i < count; held = held_after(program, positions[i++])) {
    for (int k = expand(operations, program, positions[i], held) - 1; k >= 0; k--) {
      is_read[operations[k].value] |= operations[k].code != ACCUMULATE && operations[k].code < SQUARE;
    }
  }
  int length = 0;
  for (int i = 0, held = -1; i < count; held = held_after(program, positions[i++])) {
    length += expand(operations + length, program, positions[i], held);
    if (is_read[positions[i]] || is_needed_later[positions[i]]) {
      operations[length++] = (ChainOperation){PUT, positions[i]};
    }
  }
  operations[length] = (ChainOperation){END, 0};
  return length + 1;
}

// ---- Running ----

// Eight of them keep two pipelines busy, and leave registers for the rest.
typedef float Floats __attribute__((vector_size(CHAIN_BLOCK / 8 * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef uint32_t Words __attribute__((vector_size(sizeof(Floats))));

#define FOR_EACH_VECTOR(X) X(a0, 0) X(a1, 1) X(a2, 2) X(a3, 3) X(a4, 4) X(a5, 5) X(a6, 6) X(a7, 7)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TRUTH(mask) (Floats)((Words)(mask)&0x3f800000U)
#define DO_DECLARE(a, i) Floats a = {0};
#define DO_GET(a, i) a = v[i];
#define DO_PUT(a, i) v[i] = a;
#define DO_ACCUMULATE(a, i) v[i] += a;
#define DO_ADD(a, i) a += v[i];
#define DO_SUB(a, i) a -= v[i];
#define DO_SUB_FROM(a, i) a = v[i] - a;
#define DO_MUL(a, i) a *= v[i];
#define DO_DIV(a, i) a /= v[i];
#define DO_DIV_INTO(a, i) a = v[i] / a;
#define DO_MUL_COMPLEMENT(a, i) a *= 1 - v[i];
#define DO_MUL_TANH_SLOPE(a, i) a *= 1 - v[i] * v[i];
#define DO_EQ(a, i) a = TRUTH(a == v[i]);
#define DO_NE(a, i) a = TRUTH(a != v[i]);
#define DO_LT(a, i) a = TRUTH(a < v[i]);
#define DO_LE(a, i) a = TRUTH(a <= v[i]);
#define DO_GT(a, i) a = TRUTH(a > v[i]);
#define DO_GE(a, i) a = TRUTH(a >= v[i]);
#define DO_AND(a, i) a = TRUTH((a != 0) & (v[i] != 0));
#define DO_OR(a, i) a = TRUTH((a != 0) | (v[i] != 0));
#define DO_GATE(a, i) a = (Floats)((Words)a & ~(Words)(v[i] <= 0));
#define DO_WHERE(a, i) a = (Floats)(((Words)v[i] & (Words)(a != 0)) | ((Words)w[i] & ~(Words)(a != 0)));
#define DO_ABS(a, i) a = (Floats)((Words)a & 0x7fffffffU);
#define DO_RELU(a, i) a = (Floats)((Words)a & ~(Words)(a < 0));
#define DO_IS_NAN(a, i) a = TRUTH(a != a);
#define DO_SQUARE(a, i) a *= a;
#define DO_NEG(a, i) a = -a;
// As bfloat16_of_float.
#define DO_ROUND_TO_BFLOAT16(a, i) \
  a = (Floats)((((Words)a + 0x7fffU + ((Words)a >> 16 & 1U)) & 0xffff0000U & (Words)(a == a)) | \
               (0x7fc00000U & ~(Words)(a == a)));
// NOLINTEND(bugprone-macro-parentheses)

#define CASE(code) \
  case code: \
    FOR_EACH_VECTOR(DO_##code) \
    break

// `keyword` is if or while.
#define WHEN_NEXT(keyword, wanted) \
  keyword(next->code == (wanted)) { \
    Floats *v = block_of(&values[next++->value], offset); \
    FOR_EACH_VECTOR(DO_##wanted) \
  }

ALWAYS_INLINE Floats *block_of(const TileValues *values, int64_t offset) {
  return (Floats *)(values->data + (offset & values->mask));
}

// Processors predict the jump of a switch badly. So the common operations are tested for, in their usual order.
// NOLINTNEXTLINE(readability-function-cognitive-complexity, readability-function-size): calls would spill the vectors.
VECTORISED static void run_blocks(const ChainOperation *operations, const TileValues *values, int64_t offset,
                                  int64_t end) {
  FOR_EACH_VECTOR(DO_DECLARE)
  for (const ChainOperation *next = operations; offset < end;) {
    WHEN_NEXT(if, GET)
    WHEN_NEXT(if, SUB)
    WHEN_NEXT(while, MUL)
    WHEN_NEXT(if, ADD)
    if (next->code >= SUB_FROM) {
      const Floats *v = block_of(&values[next->value], offset), *w = NULL;
      switch (next++->code) {
        CASE(SUB_FROM);
        CASE(DIV);
        CASE(DIV_INTO);
        CASE(MUL_COMPLEMENT);
        CASE(MUL_TANH_SLOPE);
        CASE(EQ);
        CASE(NE);
        CASE(LT);
        CASE(LE);
        CASE(GT);
        CASE(GE);
        CASE(AND);
        CASE(OR);
        CASE(GATE);
        CASE(SQUARE);
        CASE(NEG);
        CASE(ABS);
        CASE(RELU);
        CASE(IS_NAN);
        CASE(ROUND_TO_BFLOAT16);
      default:
        w = block_of(&values[next++->value], offset);
        FOR_EACH_VECTOR(DO_WHERE)
      }
    }
    WHEN_NEXT(if, PUT)
    WHEN_NEXT(if, ACCUMULATE)
    if (next->code == END) {
      offset += CHAIN_BLOCK * sizeof(float);
      next = operations;
    }
  }
}

void chain_run(const ChainOperation *operations, const TileValues *values, int64_t begin, int64_t end) {
  run_blocks(operations, values, begin * (int64_t)sizeof(float), end * (int64_t)sizeof(float));
}
