// Products of small matrices that a kernel has copied into its own scratch memory.
//
// Such a matrix has room for whole vectors, so a product packs nothing and has no ragged edge: it reads and writes the
// padding, which never reaches an element inside.
#ifndef DDP_KERNELS_CPU_LINALG_PADDED_MATMUL_H
#define DDP_KERNELS_CPU_LINALG_PADDED_MATMUL_H

#include "kernels/cpu/linalg/matmul_tiles.h"
#include "kernels/cpu/tile.h"

// The bytes that a matrix needs, a whole number of cache lines.
int64_t padded_matrix_bytes(DType dtype, int64_t rows, int64_t columns);
Tile padded_matrix(void *memory, DType dtype, int64_t columns);

// Rows that the kernel will soon copy in or out. A product leaves the memory bus idle, so it prefetches some of them.
enum { MOST_UPCOMING = 8 };
typedef struct PrefetchQueue {
  Prefetch matrices[MOST_UPCOMING];
  int count;
} PrefetchQueue;

void prefetch_queue_add(PrefetchQueue *upcoming, Tile matrix, int64_t rows, int64_t columns);

// output = left * right, or += with `accumulate`, in float32 or float64. `left` may be a flipped matrix.
void matmul_padded(Tile output, Tile left, Tile right, int64_t rows, int64_t columns, int64_t depth, bool accumulate,
                   PrefetchQueue *upcoming);

#endif
