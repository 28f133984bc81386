// Turns a graph of expressions into one program (kernels/program.h).
#ifndef DDP_DISPATCH_FUSION_PROGRAM_H
#define DDP_DISPATCH_FUSION_PROGRAM_H

#include "dispatch/expression.h"

// A set of a program's nodes.
__extension__ typedef unsigned __int128 NodeSet;

// One window on one storage: an expression that the program works out, or else an array that it loads.
typedef struct ProgramNode {
  Storage *storage;
  Expression *expression; // NULL for a load.
  DType dtype;
  Access access;
  int value, rounded; // Its instructions: before it is rounded to its dtype, and after, or -1 until that is needed.
  NodeSet operands;
} ProgramNode;

// An array of the program that is still to be given its memory.
typedef struct ProgramOutput {
  Expression *expression;
  int array;
} ProgramOutput;

typedef struct ProgramBuilder {
  Program program;
  int node_count, output_count;
  ProgramNode nodes[PROGRAM_MAX_INSTRUCTIONS]; // Operands come before their users.
  ProgramOutput outputs[PROGRAM_MAX_ARRAYS];   // The root is the first.
  Storage *obstacle;
  bool has_shared;
} ProgramBuilder;

// Returns NULL, or else a deferred storage that must be filled first: one that the root repeats, a reduction, one whose
// window cannot be followed, or any if the program would be too long.
Storage *program_start(ProgramBuilder *builder, Expression *root);

// Adds a reduction that has the program's shape, if it needs something that the program has already.
void program_try_reduction(ProgramBuilder *builder, Expression *reduction);

// Also stores a node, if there is room.
bool program_try_store(ProgramBuilder *builder, const ProgramNode *node);

static inline Ints program_shape(const Program *program) { return (Ints){program->shape, program->ndim}; }
static inline NodeSet node_set_of(int node) { return (NodeSet)1 << node; }

#endif
