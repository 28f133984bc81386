// The CPU's layer kernels exist for arithmetic types only. An array of another dtype is staged: the kernel works on a
// stand-in of the same layout, in scratch memory that the pool frees.
#ifndef DDP_BACKEND_CPU_UPCAST_H
#define DDP_BACKEND_CPU_UPCAST_H

#include "kernels/array.h"

// Each returns `array` itself if it needs no stand-in, or is NULL.
const Array *staged_input(const Array *array);
const Array *staged_output(const Array *array);

// Moves what a kernel wrote to `staged` into `array`.
void unstage(const Array *array, const Array *staged);

// Work whose samples, along the first dimension, are independent is staged a piece at a time, so that the stand-ins
// stay in the cache. If the array needs none, it is one piece.
typedef struct Piece {
  int64_t first, count, total;
  size_t pool_mark;
} Piece;

Piece first_piece(const Array *array);

// Frees all that was staged for the piece. After the last one, the count is 0.
void next_piece(Piece *piece);

// The piece's part of an array, or NULL, whose first size is a multiple of the number of samples.
const Array *piece_of(const Array *array, const Piece *piece);

#endif
