// Lets a function round a product and a sum once, as one instruction, which strict C forbids GCC to do unasked. It is
// for sums of products, whose last bits depend on the processor in every library.
#ifndef DDP_KERNELS_CPU_MULTIPLY_ADD_H
#define DDP_KERNELS_CPU_MULTIPLY_ADD_H

// The second form is for loops that clamp an argument, as those with exp do. GCC would work out the result at each
// bound apart, and choosing among those costs a vector loop more than the clamp.
#ifdef __clang__
#define MULTIPLY_ADD
#define CLAMPED_MULTIPLY_ADD
#else
#define MULTIPLY_ADD __attribute__((optimize("fp-contract=fast")))
#define CLAMPED_MULTIPLY_ADD __attribute__((optimize("fp-contract=fast", "no-thread-jumps")))
#endif

#endif
