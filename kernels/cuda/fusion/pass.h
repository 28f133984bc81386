// One launch of a fused program: its stores, and those reductions that share their dimensions. Valid as C and as
// CUDA C++.
//
// A PassCode is all that a compiled kernel is specialised on. Sizes, strides, addresses and numbers are arguments.
#ifndef DDP_KERNELS_CUDA_FUSION_PASS_H
#define DDP_KERNELS_CUDA_FUSION_PASS_H

#include "kernels/program.h"

enum { PASS_THREADS = 256, PASS_MAX_LANES = 4, PASS_MAX_REDUCTIONS = 4 };

// A thread computes `lanes` neighbours of the innermost dimension at a time. This is how they lie in an array.
typedef enum LaneAccess { LANES_STRIDED, LANES_PACKED, LANES_REPEATED } LaneAccess;

// An INSTRUCTION_REDUCE, with the dtype of its array.
typedef struct PassReduction {
  uint8_t kind, type, dtype;
  uint8_t array, number, operand;
} PassReduction;

typedef struct PassLayout {
  uint8_t lanes; // 1 or PASS_MAX_LANES.
  uint8_t kept_dims, reduced_dims;
  uint8_t reduces_rows; // Whether the innermost dimension is a reduced one.
  uint8_t reduction_count;
  PassReduction reductions[PASS_MAX_REDUCTIONS];
} PassLayout;

// What is unused is 0, so its bytes are a key.
typedef struct PassCode {
  PassLayout layout;
  uint8_t needs_64_bits; // For a position or an offset.
  uint8_t instruction_count, array_count, number_count;
  uint8_t accesses[PROGRAM_MAX_ARRAYS];
  Instruction instructions[PROGRAM_MAX_INSTRUCTIONS]; // All but the reductions.
} PassCode;

// Below 2^31, n / size = (high word of n * magic + n) >> shift, as in offsets.cuh.
typedef struct PassDim {
  int64_t size;
  uint32_t magic, shift;
} PassDim;

// A position is a thread's lanes. The kept dimensions come first and then the reduced ones, each from the innermost.
typedef struct PassGeometry {
  int64_t kept_count, reduced_count;
  PassDim dims[MAX_DIMS];

  // A team of 2^team_shift threads reduces each kept position.
  int team_shift;

  // Where several blocks share each output: their results, and for each blockIdx.x a count that is 0 between launches.
  double *partials;
  unsigned *arrivals;
} PassGeometry;

typedef struct PassArray {
  void *data;
  int64_t lane_stride, stride[MAX_DIMS];
} PassArray;

// In the type of its instruction. A reduction's is always a double.
typedef union PassNumber {
  float of_float;
  double of_double;
} PassNumber;

// A compiled kernel's parameters are the geometry, and as many arrays and numbers as it uses, but at least one.
typedef struct Pass {
  PassCode code;
  PassGeometry geometry;
  PassArray arrays[PROGRAM_MAX_ARRAYS];
  PassNumber numbers[PROGRAM_MAX_NUMBERS];
  unsigned blocks, shares, shared_bytes; // The grid is (blocks, shares).
} Pass;

#endif
