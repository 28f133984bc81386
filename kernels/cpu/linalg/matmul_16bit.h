// Brings blocks of a bfloat16 or float16 factor into the form that tiles read: floats, or pairs for paired tiles.
#ifndef DDP_KERNELS_CPU_LINALG_MATMUL_16BIT_H
#define DDP_KERNELS_CPU_LINALG_MATMUL_16BIT_H

#include "kernels/cpu/linalg/matmul_tiles.h"

// Writes a row of `columns` elements for each step through the depth of `factor`, which is (depth, columns). The rows
// are `stride` elements apart.
void unpack_across_depth(const TileKernels *kernels, void *output, int64_t stride, Strided factor, DType dtype,
                         int64_t depth, int64_t columns);

// The same for a (rows, depth) factor whose rows are contiguous, and stay so.
void unpack_along_depth(const TileKernels *kernels, void *output, int64_t stride, Strided factor, DType dtype,
                        int64_t rows, int64_t depth);

// As TileKernels.pack_panel.
void pack_16bit_panel(const TileKernels *kernels, void *panel, Strided right, DType dtype, int64_t depth,
                      int64_t columns);

// Whether two neighbours in each run can be read as one word.
static inline bool is_aligned_for_pairs(const char *data, int64_t stride) {
  return ((uintptr_t)data | (uintptr_t)stride) % sizeof(uint32_t) == 0;
}

#endif
