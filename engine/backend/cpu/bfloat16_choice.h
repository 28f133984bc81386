// Which kernels do bfloat16 arithmetic on this processor, unless DDP_BFLOAT16_KERNELS says otherwise. Where none does,
// the arithmetic is float32.
#ifndef DDP_BACKEND_CPU_BFLOAT16_CHOICE_H
#define DDP_BACKEND_CPU_BFLOAT16_CHOICE_H

#include <stdbool.h>

typedef struct Bfloat16Choice {
  bool uses_paired_tiles; // For matrix products (kernels/cpu/linalg/matmul_tiles.h).
  bool uses_library;
  bool prefers_library; // Also to the float32 convolutions that beat the library's float32 ones.
} Bfloat16Choice;

Bfloat16Choice bfloat16_choice(void);

#endif
