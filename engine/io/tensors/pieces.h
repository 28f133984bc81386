// Goes through a tensor in row-major order, a few megabytes at a time. So a tensor that is split over the ranks, on a
// GPU, strided or mapped can be written, hashed or filled without a copy of the whole.
#ifndef DDP_IO_TENSORS_PIECES_H
#define DDP_IO_TENSORS_PIECES_H

#include "core/tensor.h"

// A box of positions in the whole tensor.
typedef struct Piece {
  int ndim;
  int64_t start[MAX_DIMS], shape[MAX_DIMS];
  int64_t whole[MAX_DIMS], step[MAX_DIMS];
  bool is_past_end;
} Piece;

// The pieces depend only on the whole tensor's shape and dtype. An empty tensor has none.
Piece piece_first(const Tensor *tensor);
void piece_advance(Piece *piece);

// A window on what this rank holds of a piece. It is split if the tensor is.
Tensor *piece_window(const Tensor *tensor, const Piece *piece);

// Passes all of a tensor's bytes to `use`, which may be NULL. For a split tensor this is a collective, and must be part
// of a lockstep_run.
void pieces_read(Tensor *tensor, void (*use)(void *context, const void *data, size_t bytes), void *context);

#endif
