// The loops of loops.h, for the Vector that the including file defines. A quad is four adjacent floats.
#include <string.h>

// Sanitizers would take a minute to compile all the copies of the loops.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE TARGET __attribute__((noinline)) static
#define UNROLLED _Pragma("GCC unroll 1")
#else
#define INLINE TARGET static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#endif

#include "kernels/cpu/nn/convolution/filters.inc"
#include "kernels/cpu/nn/convolution/matmul.inc"
#include "kernels/cpu/nn/convolution/winograd_transforms.inc"

const ConvolutionLoops LOOPS_NAME = {.multiply = multiply,
                                     .unpack_filters = unpack_filters,
                                     .pack_filters = pack_filters,
                                     .add_rows = add_rows,
                                     .input_to_points = input_to_points,
                                     .output_to_points = output_to_points,
                                     .points_to_output = points_to_output,
                                     .filter_to_points = filter_to_points,
                                     .points_to_filter = points_to_filter};
