// Many blocks of Philox (kernels/math/random.h) at once.
#ifndef DDP_KERNELS_CPU_RANDOM_PHILOX_H
#define DDP_KERNELS_CPU_RANDOM_PHILOX_H

#include "kernels/primitives.h"

// Writes four words for each block.
void philox_fill(RandomDraw draw, int64_t first_block, int64_t blocks, uint32_t *words);

#endif
