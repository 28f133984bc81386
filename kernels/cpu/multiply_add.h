// Lets a function round a product and a sum once, as one instruction, which strict C forbids GCC to do unasked. It is
// for sums of products, whose last bits depend on the processor in every library.
#ifndef DDP_KERNELS_CPU_MULTIPLY_ADD_H
#define DDP_KERNELS_CPU_MULTIPLY_ADD_H

#ifdef __clang__
#define MULTIPLY_ADD
#else
#define MULTIPLY_ADD __attribute__((optimize("fp-contract=fast")))
#endif

#endif
