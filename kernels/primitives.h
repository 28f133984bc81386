// The arguments of the primitive kernels, which every device implements. backend/backend.h says what each does.
#ifndef DDP_KERNELS_PRIMITIVES_H
#define DDP_KERNELS_PRIMITIVES_H

#include "kernels/array.h"
#include "kernels/math/formulas.h"

enum { MAP_MAX_INPUTS = 4 };

// An array of the output's shape or, where `array.data` is NULL, a constant given in both forms.
typedef struct MapInput {
  Array array;
  double number;
  int64_t integer;
} MapInput;

typedef struct Map {
  Formula formula;
  DType arithmetic; // Inputs are converted to it, and the result from it to the output's dtype.
  const Array *output;
  int input_count;
  MapInput inputs[MAP_MAX_INPUTS];
} Map;

// What is added to one side of a dimension: `length` positions, which repeat those from `first` (from 0), `step` apart.
typedef struct PadBorder {
  int64_t length, first, step;
} PadBorder;

typedef struct PaddedDim {
  int64_t size;                      // In the input.
  int64_t input_bytes, output_bytes; // Of one position.
  PadBorder borders[2];
} PaddedDim;

// Dense blocks of bytes, each with `dims` from the outermost. With a `filler`, the borders repeat that element.
typedef struct RowPadding {
  void *output;
  const void *input, *filler;
  int64_t blocks, filler_bytes;
  int ndim;
  PaddedDim dims[MAX_DIMS];
} RowPadding;

// A NaN wins every comparison. Among equal values, the first position wins.
typedef enum Reduction {
  REDUCE_SUM,
  REDUCE_NANSUM, // The sum of all reals but NaNs.
  REDUCE_PRODUCT,
  REDUCE_MAX,
  REDUCE_MIN,
  REDUCE_ARGMAX,
  REDUCE_ARGMIN,
} Reduction;

// The others pick one of the elements.
PORTABLE bool reduction_accumulates(Reduction reduction) { return reduction < REDUCE_MAX; }

typedef enum ScanKind {
  SCAN_SUM,
  SCAN_PRODUCT,
  SCAN_MAX, // With positions. A NaN wins every comparison, and the last of equal values wins.
  SCAN_MIN,
  SCAN_LOG_SUM_EXP, // Of reals.
  SCAN_LINEAR,      // Of reals: each input, plus the output before it times the factor between the two.
} ScanKind;

// The output has the shape and the arithmetic dtype of the input.
typedef struct Scan {
  ScanKind kind;
  const Array *output, *input;
  const Array *extra; // The factors, which are one fewer along `dim`; or the int64 positions, from 1; or NULL.
  int dim;
  bool is_reverse; // Not for positions.
} Scan;

// `positions` is int64, and may be shorter than the input along `dim`: it gets the ranks from `first`, which counts
// from 0.
typedef struct Sort {
  const Array *positions, *input;
  int dim;
  bool descending;
  int64_t first;
} Sort;

// How a scatter combines a source with its output. A NaN wins an extreme.
typedef enum ScatterMode { SCATTER_ASSIGN, SCATTER_ADD, SCATTER_MULTIPLY, SCATTER_MAX, SCATTER_MIN } ScatterMode;

typedef enum Distribution {
  RANDOM_UNIFORM,   // In [a, b).
  RANDOM_NORMAL,    // Mean a, standard deviation b.
  RANDOM_BERNOULLI, // b with probability a, otherwise 0.
  RANDOM_INTEGER,   // From a to b, both included.
} Distribution;

// The elements of a draw that an array takes: runs of `length`, one `period` apart, from `first` on. Zeros mean all.
typedef struct DrawPart {
  int64_t first, length, period;
} DrawPart;

// Element i of a draw depends only on (key, number, i), so on no thread count and no device.
typedef struct RandomDraw {
  uint64_t key;
  uint64_t number;
  DrawPart part;
} RandomDraw;

// Indices must lie in 1..limit or, with `has_ignored`, equal `ignored`.
typedef struct IndexRange {
  int64_t limit;
  bool has_ignored;
  int64_t ignored;
} IndexRange;

#endif
