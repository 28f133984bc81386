// A fused program: pointwise formulas over one shape, with stores and reductions of their values. Valid as C and as
// CUDA C++.
//
// The instructions say what is computed, and hold no size, stride, address or number. Those are the arguments. So
// the instructions' bytes can be the key of a compiled kernel, which then serves every shape and learning rate.
#ifndef DDP_KERNELS_PROGRAM_H
#define DDP_KERNELS_PROGRAM_H

#include "kernels/primitives.h"

enum { PROGRAM_MAX_INSTRUCTIONS = 128, PROGRAM_MAX_ARRAYS = 24, PROGRAM_MAX_NUMBERS = 48 };

// Values are converted as kernels/math/elements.h says.
typedef enum InstructionKind {
  INSTRUCTION_LOAD,    // The element of arrays[array], whose dtype is `detail`.
  INSTRUCTION_NUMBER,  // numbers[number].
  INSTRUCTION_APPLY,   // The Formula `detail` of the operands, which all have this instruction's type.
  INSTRUCTION_CONVERT, // The operand, of either type, as if it were stored in the dtype `detail` and loaded again.

  // These have no value, and their operand has their type.
  INSTRUCTION_STORE, // Writes the operand to arrays[array], whose dtype is `detail`.

  // Reduces the operand into arrays[array], along the dimensions in which that has a stride of 0. `detail` is
  // REDUCE_SUM, REDUCE_MAX or REDUCE_MIN. The total is multiplied by numbers[number], and then rounded once.
  INSTRUCTION_REDUCE,
} InstructionKind;

// Bytes that mean nothing for its kind are 0.
typedef struct Instruction {
  uint8_t kind;
  uint8_t type; // DTYPE_FLOAT32 or DTYPE_FLOAT64.
  uint8_t detail;
  uint8_t array, number;
  uint8_t operand_count;
  uint8_t operands[MAP_MAX_INPUTS]; // The positions of earlier instructions.
} Instruction;

// An array of the program's shape. Strides are never negative.
typedef struct ProgramArray {
  void *data;
  DType dtype;
  int64_t stride[MAX_DIMS];
} ProgramArray;

// A stored array may be one that is loaded, with the same strides; its store then comes after every use of the load.
// Otherwise no output overlaps another array.
typedef struct Program {
  int instruction_count;
  Instruction instructions[PROGRAM_MAX_INSTRUCTIONS];

  // No size is 0 or 1. The last dimension is the innermost in memory: of the output, or of what is reduced.
  int ndim;
  int64_t shape[MAX_DIMS];
  int array_count, number_count;
  ProgramArray arrays[PROGRAM_MAX_ARRAYS];
  double numbers[PROGRAM_MAX_NUMBERS];
} Program;

PORTABLE bool instruction_is_output(const Instruction *instruction) { return instruction->kind >= INSTRUCTION_STORE; }

#endif
