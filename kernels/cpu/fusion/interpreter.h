// Runs a fused program tile by tile. Each instruction is one call of the loop that its formula has anyway, on registers
// that stay in the first-level cache. So nothing is compiled, and every value has the bits of the separate kernels.
#ifndef DDP_KERNELS_CPU_FUSION_INTERPRETER_H
#define DDP_KERNELS_CPU_FUSION_INTERPRETER_H

#include "kernels/program.h"

// `take_scratch` is called once, before anything is written, and need not return.
void cpu_run_program(const Program *program, void *(*take_scratch)(int64_t bytes));

#endif
